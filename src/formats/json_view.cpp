#include "src/formats/json_view.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "src/base/error.h"
#include "src/base/json_nesting.h"
#include "src/base/plain_text.h"
#include "src/formats/model_folder.h"
#include "src/formats/reading.h"

namespace llamarada {
namespace {

constexpr size_t kMaxBytes = 16 << 20;
constexpr int kMaxDepth = 64;
// Every view holds its field's name, so a long key must not be copied into each item below it.
constexpr size_t kLongestField = 128;

}  // namespace

struct JsonView::Document {
  std::string source;
  nlohmann::json root;
};

JsonView JsonView::parse(std::string_view text, const std::filesystem::path& source) {
  if (text.size() > kMaxBytes || !json_is_within(text, kMaxDepth, INT32_MAX)) {
    fail("{} has JSON past the limit of {} bytes or {} levels; download it again", source.string(),
         kMaxBytes, kMaxDepth);
  }
  JsonView view;
  try {
    view.document_ = std::make_shared<Document>(source.string(), nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    refuse_wide_text(text.substr(0, 4), source.string());
    // Leaves out the library's error code, and its quotation of the input.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    fail("{} is not valid UTF-8 JSON ({}); correct it or download it again", source.string(),
         cause.substr(0, std::min(cause.find("; last read"), size_t{200})));
  }
  view.value_ = &view.document_->root;
  if (!view.value_->is_object())
    fail("{} is not a JSON object; download it again", source.string());
  return view;
}

JsonView JsonView::read(const std::filesystem::path& file) {
  const MappedFile mapped(file);
  refuse_stand_in(mapped);
  return parse(mapped.text(), file);
}

JsonView JsonView::read_in(const std::filesystem::path& folder, std::string_view name) {
  const auto file = file_in(folder, name);
  return file ? read(*file) : JsonView();
}

JsonView::operator bool() const { return is_written() && !value_->is_null(); }

bool JsonView::is_set() const {
  if (!*this) return false;
  if (value_->is_boolean()) return flag();
  if (value_->is_string()) return !text().empty();
  return value_->is_number() ? number() != 0 : !value_->empty();
}

bool JsonView::is_text() const { return *this && value_->is_string(); }

bool JsonView::is_object() const { return *this && value_->is_object(); }

std::string JsonView::source() const { return document_ ? document_->source : "JSON"; }

JsonView JsonView::operator[](std::string_view key) const {
  const nlohmann::json* member = nullptr;
  if (*this) {
    expect(value_->is_object(), "an object");
    if (const auto found = value_->find(key); found != value_->end()) member = &*found;
  }
  return at(member, formatted("{}{}{}", field_, field_.empty() ? "" : ".", key));
}

std::vector<std::string_view> JsonView::keys() const {
  if (!*this) return {};
  expect(value_->is_object(), "an object");
  std::vector<std::string_view> result;
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    result.emplace_back(member.key());
  }
  return result;
}

std::vector<JsonView> JsonView::items(size_t limit) const {
  if (!*this) return {};
  if (!value_->is_array()) return {*this};
  expect(value_->size() <= limit, formatted("no longer than {} items", limit));
  std::vector<JsonView> result;
  for (const nlohmann::json& item : *value_) {
    result.push_back(at(&item, formatted("{}[{}]", field_, result.size())));
  }
  return result;
}

int64_t JsonView::integer() const {
  // Python writes some sizes as floats, and a double holds every integer that a size can be.
  const double value = *this && value_->is_number() ? number() : NAN;
  expect(value == std::trunc(value) && std::abs(value) < 0x1p53, "an integer");
  return static_cast<int64_t>(value);
}

double JsonView::number() const {
  expect(*this && value_->is_number(), "a number");
  return value_->get<double>();
}

bool JsonView::flag() const {
  expect(*this && value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::string_view JsonView::text() const {
  expect(*this && value_->is_string(), "text");
  return value_->get_ref<const std::string&>();
}

void JsonView::refuse(std::string_view complaint) const {
  constexpr size_t kLongest = 100;
  const std::string value = is_written() ? value_->dump(-1, ' ', /*ensure_ascii=*/true) : "missing";
  fail("{}: {} is {}{}, {}", source(), in_quotes(field_), value.substr(0, kLongest),
       value.size() > kLongest ? "..." : "", complaint);
}

JsonView JsonView::at(const nlohmann::json* value, std::string_view field) const {
  JsonView view;
  view.document_ = document_;
  view.value_ = value;
  view.field_ = field.substr(0, kLongestField);
  return view;
}

void JsonView::expect(bool is_right, std::string_view kind) const {
  if (!is_right) refuse(formatted("and should be {}; correct the file or download it again", kind));
}

}  // namespace llamarada
