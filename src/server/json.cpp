#include "src/server/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>

#include "src/base/json_nesting.h"
#include "src/server/api_error.h"

namespace llamarada::server {
namespace {

// Keeping members in order, as a template shows them to the model, makes a lookup linear.
constexpr int kMaxDepth = 64, kMaxMembers = 1024;

using Json = nlohmann::ordered_json;

// Takes the events of the library's parser. Its own builder searches an ordered object for each
// new member, and copies all that lies below an object each time that one grows.
class Builder {
 public:
  Json result() { return std::move(values_.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*digits*/) { return add(value); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool key(std::string& text) { return string(text); }
  bool binary(Json::binary_t& /*bytes*/) { return false; }

  bool start_array(size_t /*size*/) {
    starts_.push_back(values_.size());
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }

  // As in Python, a repeated key keeps its first place and takes its last value.
  bool end_object() {
    Json::array_t items = close();
    Json::object_t members;
    members.reserve(items.size() / 2);
    std::unordered_map<std::string_view, size_t> places;
    for (size_t i = 0; i < items.size(); i += 2) {
      const auto& name = items[i].get_ref<const std::string&>();
      const auto [place, is_new] = places.try_emplace(name, members.size());
      if (is_new) members.emplace_back(name, nullptr);
      members.data()[place->second].second = std::move(items[i + 1]);
    }
    return add(std::move(members));
  }

  bool parse_error(size_t offset, const std::string& /*token*/, const Json::exception& error) {
    if (dynamic_cast<const Json::out_of_range*>(&error)) {
      fail("the body holds a number that is too large; correct it");
    }
    fail("the body is not valid UTF-8 JSON at byte {}; correct it", offset);
  }

 private:
  bool add(Json value) {
    values_.push_back(std::move(value));
    return true;
  }

  Json::array_t close() {
    const auto first = values_.begin() + static_cast<ptrdiff_t>(starts_.back());
    Json::array_t items(std::make_move_iterator(first), std::make_move_iterator(values_.end()));
    values_.erase(first, values_.end());
    starts_.pop_back();
    return items;
  }

  Json::array_t values_;        // of the open containers; an object's keys and values alternate
  std::vector<size_t> starts_;  // of each open container, in values_
};

bool is_integer_within(const Json& value, double least, double most) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  return number == std::trunc(number) && number >= least && number <= most;
}

}  // namespace

Field Field::parse(std::string_view body) {
  if (!json_is_within(body, kMaxDepth, kMaxMembers)) {
    fail("the body's JSON is past the limit of {} levels or {} members an object; simplify it",
         kMaxDepth, kMaxMembers);
  }
  Builder builder;
  Json::sax_parse(body, &builder);
  Field root;
  root.value_ = std::make_shared<const Json>(builder.result());
  if (!root.value_->is_object()) fail("the body is not a JSON object; send one");
  return root;
}

bool Field::is_text() const { return *this && value_->is_string(); }

bool Field::is_list() const { return *this && value_->is_array(); }

bool Field::starts_with_number() const {
  return is_list() && !value_->empty() && value_->front().is_number();
}

Field Field::operator[](std::string_view key) {
  const std::string& name = read_.emplace_back(key);
  expect(!*this || value_->is_object(), "an object");
  const Json* member = *this && value_->contains(name) ? &value_->at(name) : nullptr;
  return at(member, place_.empty() ? name : place_ + "." + name);
}

void Field::ignore(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) read_.emplace_back(key);
}

void Field::refuse_the_rest() const {
  if (!*this) return;
  expect(value_->is_object(), "an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    if (value.is_null() || std::ranges::count(read_, key) > 0) continue;
    Field(*this)[key].refuse("is not supported; leave it out", "unsupported_parameter");
  }
}

std::vector<std::string> Field::keys() const {
  if (!*this) return {};
  expect(value_->is_object(), "an object");
  std::vector<std::string> result;
  for (const auto& member : value_->get_ref<const Json::object_t&>())
    result.push_back(member.first);
  return result;
}

std::vector<Field> Field::items(size_t most) const {
  if (!*this) return {};
  expect(is_list() && value_->size() <= most, formatted("a list of at most {} items", most));
  std::vector<Field> result;
  for (const Json& item : *value_) {
    result.push_back(at(&item, formatted("{}[{}]", place_, result.size())));
  }
  return result;
}

std::vector<int32_t> Field::integers(int32_t least, int32_t most) const {
  if (!*this) return {};
  expect(is_list(), "a list");
  std::vector<int32_t> result;
  for (const Json& item : *value_) {
    if (!is_integer_within(item, least, most)) {
      at(&item, formatted("{}[{}]", place_, result.size()))
          .expect(false, formatted("a whole number from {} to {}", least, most));
    }
    result.push_back(item.get<int32_t>());
  }
  return result;
}

std::string Field::text() const {
  expect(is_text(), "text");
  return value_->get<std::string>();
}

bool Field::flag_or(bool absent) const {
  if (!*this) return absent;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

float Field::number_or(float absent, float least, float most) const {
  if (!*this) return absent;
  const double number = value_->is_number() ? value_->get<double>() : NAN;
  expect(number >= least && number <= most, formatted("a number from {} to {}", least, most));
  return static_cast<float>(number);
}

int Field::integer_or(int absent, int least, int most) const {
  if (!*this) return absent;
  expect(is_integer_within(*value_, least, most),
         formatted("a whole number from {} to {}", least, most));
  return value_->get<int>();
}

uint64_t Field::bits_or(uint64_t absent) const {
  if (!*this) return absent;
  expect(value_->is_number_integer(), "a whole number of 64 bits");
  return value_->get<uint64_t>();
}

std::string Field::json() const { return *this ? value_->dump() : "null"; }

void Field::require(std::string_view only, std::string_view reason) const {
  if (text() == only) return;
  refuse(formatted("is not supported unless it is '{}', as {}", only, reason),
         "unsupported_parameter");
}

void Field::refuse(std::string_view complaint, std::string code) const {
  throw ApiError(400, formatted("{} {}", place_, complaint), place_, std::move(code));
}

Field Field::at(const Json* value, std::string place) const {
  Field field;
  if (value != nullptr && !value->is_null()) field.value_ = {value_, value};
  field.place_ = std::move(place);
  return field;
}

void Field::expect(bool is_right, std::string_view kind) const {
  if (is_right) return;
  constexpr size_t kLongest = 60;
  const std::string found = *this ? json() : "missing";
  refuse(formatted("is {}{}; it must be {}", found.substr(0, kLongest),
                   found.size() > kLongest ? "..." : "", kind));
}

std::string json_text(std::string_view text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string json_text_or_null(std::string_view text) {
  return text.empty() ? "null" : json_text(text);
}

}  // namespace llamarada::server
