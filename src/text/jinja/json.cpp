// From JSON text to values, with keys in their written order.
#include <nlohmann/json.hpp>

#include "src/base/error.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/template.h"

namespace llamarada::jinja {
namespace {

// Such as the bounds of a uint64 in a tool's schema. It can only be printed.
class LongInteger : public Object {
 public:
  explicit LongInteger(std::string digits) : digits_(std::move(digits)) {}
  const char* description() const override { return "an integer of more than 64 bits"; }
  std::string printed() const override { return digits_; }

 private:
  std::string digits_;
};

// The events of nlohmann's SAX parser.
class Builder {
 public:
  Value result() const { return open_[0][0]; }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    return value <= INT64_MAX ? add(value) : number_float(0, formatted("{}", value));
  }
  bool number_float(double value, const std::string& digits) {
    if (digits.find_first_not_of("-0123456789") != std::string::npos) return add(value);
    return add({std::make_shared<LongInteger>(digits)});
  }
  bool string(const std::string& bytes) { return add(Text(bytes, Trust::kUntrusted)); }
  bool key(const std::string& bytes) { return string(bytes); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_array(size_t /*size*/) {
    check_depth(static_cast<int>(open_.size()));
    open_.emplace_back();
    return true;
  }
  bool end_array() { return add(close()); }
  bool start_object(size_t size) { return start_array(size); }
  bool end_object() {
    const List items = close();
    Dict dict;
    for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
    return add(std::move(dict));
  }

  bool parse_error(size_t offset, const std::string& /*token*/, const std::exception& /*error*/) {
    fail("not valid JSON at byte {}", offset);
  }

 private:
  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  List close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<List> open_{1};  // the items so far of each open container; keys and values alternate
};

}  // namespace

Value parse_json(std::string_view json, std::string_view what) {
  try {
    Builder builder;
    nlohmann::json::sax_parse(json, &builder);
    return builder.result();
  } catch (const Error& error) {
    fail("{}: {}; correct the JSON", what, error.what());
  }
}

}  // namespace llamarada::jinja
