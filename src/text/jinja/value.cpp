#include "src/text/jinja/value.h"

#include <algorithm>

#include "src/base/error.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/print.h"

namespace llamarada::jinja {
namespace {

std::string encode_name(std::string_view name) { return std::string(name) += '"'; }

// Keys that Python holds equal, such as 1, 1.0 and True, encode alike.
std::optional<std::string> encode_key(const Value& key) {
  if (key.is_string()) return encode_name(key.bytes());
  if (key.is_integer()) return formatted("{}", key.integer());
  if (key.is_number()) return formatted("{}", key.number());
  if (key.kind() == Value::Kind::kNone) return "";
  return std::nullopt;
}

}  // namespace

Value::Value(Text text, Kind kind) : kind_(kind), data_(std::make_shared<Text>(std::move(text))) {
  spend(2);
}

Value::Value(List items, Kind kind) : kind_(kind) {
  spend(1 + items.size());
  for (const Value& item : items) depth_ = std::max(depth_, item.depth_);
  check_depth(++depth_);
  data_ = std::make_shared<List>(std::move(items));
}

Value::Value(Dict dict) : kind_(Kind::kDict) {
  spend(4);
  for (const auto& entry : dict.entries()) depth_ = std::max(depth_, entry.second.depth_);
  check_depth(++depth_);
  data_ = std::make_shared<Dict>(std::move(dict));
}

Value::Value(std::shared_ptr<Object> object)
    : kind_(Kind::kObject), depth_(object->depth() + 1), data_(std::move(object)) {
  check_depth(depth_);
}

Value Value::none() {
  Value value;
  value.kind_ = Kind::kNone;
  return value;
}

Value Value::undefined(const char* name) {
  Value value;
  value.name_ = name;
  return value;
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is_list()) return kind_ == Kind::kGenerator || !list().empty();
  if (is_dict()) return !dict().entries().empty();
  return is_given();
}

int64_t Value::integer() const {
  if (!is_integer()) expected("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) expected("a number");
  return is_integer() ? static_cast<double>(integer_) : float_;
}

const Text& Value::text() const {
  if (!is_string()) expected("a string");
  return *static_cast<const Text*>(data_.get());
}

const List& Value::list() const {
  if (!is_list()) expected("a list");
  return *static_cast<const List*>(data_.get());
}

List Value::consume(size_t count) const {
  spend(list().size());
  List& items = *static_cast<List*>(data_.get());
  List taken(items.begin(), items.begin() + std::min(count, items.size()));
  items.erase(items.begin(), items.begin() + taken.size());
  return taken;
}

const Dict& Value::dict() const {
  if (!is_dict()) expected("a dict");
  return *static_cast<const Dict*>(data_.get());
}

Object* Value::object() const {
  return kind_ == Kind::kObject ? static_cast<Object*>(data_.get()) : nullptr;
}

std::optional<std::string_view> Value::optional_bytes() const {
  return is_given() ? std::optional(bytes()) : std::nullopt;
}

std::string Value::description() const {
  if (!is_defined() && name_ && *name_) return formatted("the undefined {}", in_quotes(name_));
  if (const Object* self = object()) return self->description();
  static constexpr const char* kNames[] = {
      "an undefined value", "none",   "a boolean", "an integer",  "a float", "a string",
      "a string",           "a list", "a tuple",   "a generator", "a dict"};
  return kNames[static_cast<size_t>(kind_)];
}

void Value::expected(std::string_view what) const {
  fail("expected {}, found {}", what, description());
}

const Value* Dict::find_encoded(const std::string& key) const {
  spend_bytes(key.size());
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &entries_[found->second].second;
}

const Value* Dict::find(const Value& key) const {
  const auto encoded = encode_key(key);
  return encoded ? find_encoded(*encoded) : nullptr;
}

const Value* Dict::find_name(std::string_view name) const {
  return find_encoded(encode_name(name));
}

void Dict::set(const Value& key, Value value) {
  auto encoded = encode_key(key);
  if (!encoded) key.expected("a string or a number as a key");
  spend_bytes(3 * kBytesPerStep + encoded->size());
  const auto [place, added] = index_.try_emplace(std::move(*encoded), entries_.size());
  if (added) entries_.emplace_back(key, Value());
  entries_[place->second].second = std::move(value);
}

Value Object::call(const Arguments& /*arguments*/) const { fail("cannot call {}", description()); }

std::string Object::printed() const { fail("cannot print {}", description()); }

}  // namespace llamarada::jinja
