// Jinja's tests: `x is string`.
#include "src/base/error.h"
#include "src/text/jinja/builtins.h"
#include "src/text/jinja/operators.h"
#include "src/text/jinja/print.h"

namespace llamarada::jinja {
namespace {

using Kind = Value::Kind;

constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
    {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
    {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};

bool is_multiple(const Value& self, const Value& divisor) {
  return equal(calculate("%", self, divisor), 0);
}

bool is_iterable(const Value& self) {
  return !self.is_defined() || self.is_string() || self.is_list() || self.is_dict();
}

bool has_only_case(const Value& self, std::string_view wanted, std::string_view other) {
  const Value text = to_text(self);
  return equal(apply_filter(wanted, text, {}), text) && !equal(apply_filter(other, text, {}), text);
}

std::optional<bool> test_alone(std::string_view name, const Value& self) {
  if (name == "defined") return self.is_defined();
  if (name == "undefined") return !self.is_defined();
  if (name == "none") return self.kind() == Kind::kNone;
  if (name == "string") return self.is_string();
  if (name == "mapping") return self.is_dict();
  if (name == "iterable") return is_iterable(self);
  if (name == "sequence") return is_iterable(self) && self.kind() != Kind::kGenerator;
  if (name == "boolean") return self.kind() == Kind::kBool;
  if (name == "true") return self.kind() == Kind::kBool && self.is_true();
  if (name == "false") return self.kind() == Kind::kBool && !self.is_true();
  if (name == "number") return self.is_number();
  if (name == "integer") return self.kind() == Kind::kInteger;
  if (name == "float") return self.kind() == Kind::kFloat;
  if (name == "even") return is_multiple(self, 2);
  if (name == "odd") return equal(calculate("%", self, 2), 1);
  if (name == "lower") return has_only_case(self, "lower", "upper");
  if (name == "upper") return has_only_case(self, "upper", "lower");
  return std::nullopt;
}

std::optional<bool> test_against(std::string_view name, const Value& self, const Value& other) {
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return compare(symbol, self, other);
  }
  if (name == "divisibleby") return is_multiple(self, other);
  if (name == "sameas") return self.kind() == other.kind() && equal(self, other);
  return std::nullopt;
}

}  // namespace

bool apply_test(std::string_view name, const Value& self, const Arguments& arguments) {
  const auto [other] = arguments.bind("");
  const auto result =
      arguments.positional.empty() ? test_alone(name, self) : test_against(name, self, other);
  if (!result) {
    fail("the test {} is not supported {} an argument", in_quotes(name),
         arguments.positional.empty() ? "without" : "with");
  }
  return *result;
}

}  // namespace llamarada::jinja
