// Filters on single values: `x | trim`.
#include <charconv>
#include <cmath>

#include "src/base/error.h"
#include "src/text/jinja/builtins.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/operators.h"
#include "src/text/jinja/print.h"
#include "src/text/jinja/strings.h"

namespace llamarada::jinja {
namespace {

using Kind = Value::Kind;

Value as_string(const Value& self) { return self.is_string() ? self : to_text(self); }

Value string_filter(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return as_string(self);
}

Value safe(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return {to_text(self), Kind::kMarkup};
}

Value escape(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return self.kind() == Kind::kMarkup ? self : Value(escape_html(to_text(self)), Kind::kMarkup);
}

template <Case kCase>
Value case_filter(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return change_case(as_string(self).text(), kCase);
}

Value trim(const Value& self, const Arguments& arguments) {
  return call_method("strip", as_string(self), arguments);
}

Value replace_filter(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind("old", "new", "count");
  return call_method("replace", as_string(self),
                     {{as_string(old), as_string(replacement), limit}, {}});
}

Value format(const Value& self, const Arguments& arguments) {
  Arguments{{}, arguments.named}.bind();
  return format_percent(to_text(self), arguments.positional);
}

// A width is a string, or a number of spaces.
Text indentation(const Value& width) {
  return to_text(width.is_string() ? width : calculate("*", Text(" "), width.integer_or(4)));
}

Value indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const Text margin = indentation(width);
  const std::vector<Text> lines = split_lines(Text().append(self.text()).append("\n"));
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? first.is_true() : blank.is_true() || !lines[i].empty()) out.append(margin);
    out.append(lines[i]);
  }
  return {std::move(out), self.kind()};
}

// transformers' own, which unlike Jinja's keeps the order of keys and escapes no HTML.
Value tojson(const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style;
  style.ensure_ascii = ensure_ascii.is_true();
  style.sort_keys = sort_keys.is_true();
  if (width.is_given()) {
    style.indent = indentation(width);
    style.item_separator = Text(",");
  }
  if (separators.is_given()) {
    style.item_separator = to_text(get_item(separators, 0));
    style.key_separator = to_text(get_item(separators, 1));
  }
  return to_json(self, style);
}

Value default_filter(const Value& self, const Arguments& arguments) {
  const auto [otherwise, boolean] = arguments.bind("default_value", "boolean");
  if (boolean.is_true() ? self.is_true() : self.is_defined()) return self;
  return arguments.positional.empty() && !otherwise.is_defined() ? Text() : otherwise;
}

template <class Number>
std::optional<Number> parse_number(const Value& self) {
  if (!self.is_string()) return std::nullopt;
  std::string_view digits = strip_left(strip_right(self.bytes()));
  if (digits.starts_with('+')) digits.remove_prefix(1);
  spend_bytes(digits.size());
  Number number;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return end == digits.end() && error == std::errc() ? std::optional(number) : std::nullopt;
}

std::optional<double> as_float(const Value& self) {
  if (!self.is_defined()) self.expected("a number");
  return self.is_number() ? self.number() : parse_number<double>(self);
}

Value float_filter(const Value& self, const Arguments& arguments) {
  const auto [otherwise] = arguments.bind("default");
  if (const auto number = as_float(self)) return *number;
  return otherwise.is_defined() ? otherwise : 0.0;
}

Value int_filter(const Value& self, const Arguments& arguments) {
  const auto [otherwise] = arguments.bind("default");
  if (self.is_integer()) return self.integer();
  if (const auto integer = parse_number<int64_t>(self)) return *integer;
  const auto number = as_float(self);
  if (!number || !std::isfinite(*number)) return otherwise.is_defined() ? otherwise : 0;
  if (std::abs(*number) >= 0x1p63) fail("an integer needs more than 64 bits");
  return static_cast<int64_t>(*number);
}

Value abs_filter(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return calculate("*", self, std::signbit(self.number()) ? -1 : 1);
}

Value round_filter(const Value& self, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind("precision", "method");
  const int64_t digits = precision.integer_or(0);
  if (digits < 0 || digits > 17) fail("rounding to {} digits is not supported", digits);
  const std::string_view rule = method.optional_bytes().value_or("common");
  const double scale = std::pow(10.0, digits);
  if (rule == "ceil") return std::ceil(self.number() * scale) / scale;
  if (rule == "floor") return std::floor(self.number() * scale) / scale;
  if (rule != "common") fail("the rounding method {} is not supported", in_quotes(rule));
  if (self.is_integer()) return self.integer();
  return *parse_number<double>(Text(formatted("{:.{}f}", self.number(), digits)));
}

constexpr Builtin kFilters[] = {
    {"abs", abs_filter},
    {"capitalize", case_filter<Case::kSentence>},
    {"d", default_filter},
    {"default", default_filter},
    {"e", escape},
    {"escape", escape},
    {"float", float_filter},
    {"format", format},
    {"indent", indent},
    {"int", int_filter},
    {"lower", case_filter<Case::kLower>},
    {"replace", replace_filter},
    {"round", round_filter},
    {"safe", safe},
    {"string", string_filter},
    {"title", case_filter<Case::kJinjaTitle>},
    {"tojson", tojson},
    {"trim", trim},
    {"upper", case_filter<Case::kUpper>},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments) {
  const Builtin* filter = find_builtin(kFilters, name);
  if (!filter) filter = find_list_filter(name);
  if (!filter) fail("the filter {} is not supported", in_quotes(name));
  spend();
  return filter->apply(self, arguments);
}

}  // namespace llamarada::jinja
