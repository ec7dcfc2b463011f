// Methods of strings, dicts and lists. As in transformers' sandbox, none changes its value.
#include <algorithm>

#include "src/base/error.h"
#include "src/text/jinja/builtins.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/operators.h"
#include "src/text/jinja/print.h"
#include "src/text/jinja/strings.h"

namespace llamarada::jinja {
namespace {

using Kind = Value::Kind;

Value list_of(std::vector<Text> parts) {
  List items;
  for (Text& part : parts) items.emplace_back(std::move(part));
  return items;
}

template <Ends kEnds>
Value strip_method(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind("chars");
  return {strip(self.text(), kEnds, characters.optional_bytes()), self.kind()};
}

template <Case kCase>
Value case_method(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return {change_case(self.text(), kCase), self.kind()};
}

bool has_affix(const Value& self, const Value& affix, Ends end) {
  spend_bytes(affix.text().size());
  return end == Ends::kLeft ? self.bytes().starts_with(affix.bytes())
                            : self.bytes().ends_with(affix.bytes());
}

template <Ends kEnd>
Value affix_method(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind("");
  if (affix.kind() != Kind::kTuple) return has_affix(self, affix, kEnd);
  return std::ranges::any_of(affix.list(),
                             [&](const Value& one) { return has_affix(self, one, kEnd); });
}

template <Ends kEnd>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind("");
  if (!has_affix(self, affix, kEnd)) return self;
  const size_t begin = kEnd == Ends::kLeft ? affix.text().size() : 0;
  return self.text().slice(begin, begin + self.text().size() - affix.text().size());
}

Value split_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind("sep", "maxsplit");
  return list_of(split(self.text(), separator.optional_bytes(), limit.integer_or(-1)));
}

Value reversed(const Value& self) {
  return self.is_given() ? get_slice(self, Value::none(), Value::none(), -1) : self;
}

Value rsplit_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind("sep", "maxsplit");
  List parts = reversed(split_method(reversed(self), {{reversed(separator), limit}, {}})).list();
  for (Value& part : parts) part = reversed(part);
  return parts;
}

Value split_lines_method(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return list_of(split_lines(self.text()));
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind("old", "new", "count");
  return replace(self.text(), old.bytes(), replacement.text(), limit.integer_or(-1));
}

Value find_substring(const Value& self, const Arguments& arguments) {
  const auto [needle] = arguments.bind("");
  const size_t at = find(self.bytes(), needle.bytes());
  if (at == std::string::npos) return -1;
  return character_offsets(self.bytes().substr(0, at)).size() - 1;
}

Value count_method(const Value& self, const Arguments& arguments) {
  const auto [item] = arguments.bind("");
  if (self.is_string() && item.bytes().empty()) return length(self) + 1;
  if (self.is_string()) return split(self.text(), item.bytes(), -1).size() - 1;
  return std::ranges::count_if(self.list(), [&](const Value& other) { return equal(item, other); });
}

Value join_method(const Value& self, const Arguments& arguments) {
  const Value items = iterate(arguments.bind("")[0]);
  for (const Value& item : items.list()) {
    if (!item.is_string()) item.expected("a string to join");  // the filter takes anything
  }
  return apply_filter("join", items, {{self}, {}});
}

Value format_method(const Value& self, const Arguments& arguments) {
  return format_braces(self.text(), arguments);
}

Value index_method(const Value& self, const Arguments& arguments) {
  const auto [item] = arguments.bind("");
  for (size_t i = 0; i < self.list().size(); ++i) {
    if (equal(item, self.list()[i])) return i;
  }
  fail("index() finds no such item");
}

Value get_method(const Value& self, const Arguments& arguments) {
  const auto [key, otherwise] = arguments.bind("", "");
  if (const Value* entry = self.dict().find(key)) return *entry;
  return arguments.positional.size() == 2 ? otherwise : Value::none();
}

enum class View { kKeys, kValues, kItems };

template <View kView>
Value view_method(const Value& self, const Arguments& arguments) {
  arguments.bind();
  List items;
  for (const auto& [key, value] : self.dict().entries()) {
    if (kView == View::kItems) {
      items.emplace_back(List{key, value}, Kind::kTuple);
    } else {
      items.push_back(kView == View::kKeys ? key : value);
    }
  }
  return items;
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", case_method<Case::kSentence>},
    {"count", count_method},
    {"endswith", affix_method<Ends::kRight>},
    {"find", find_substring},
    {"format", format_method},
    {"join", join_method},
    {"lower", case_method<Case::kLower>},
    {"lstrip", strip_method<Ends::kLeft>},
    {"removeprefix", remove_affix<Ends::kLeft>},
    {"removesuffix", remove_affix<Ends::kRight>},
    {"replace", replace_method},
    {"rsplit", rsplit_method},
    {"rstrip", strip_method<Ends::kRight>},
    {"split", split_method},
    {"splitlines", split_lines_method},
    {"startswith", affix_method<Ends::kLeft>},
    {"strip", strip_method<Ends::kBoth>},
    {"title", case_method<Case::kPythonTitle>},
    {"upper", case_method<Case::kUpper>},
};

constexpr Builtin kDictMethods[] = {
    {"get", get_method},
    {"items", view_method<View::kItems>},
    {"keys", view_method<View::kKeys>},
    {"values", view_method<View::kValues>},
};

constexpr Builtin kListMethods[] = {{"count", count_method}, {"index", index_method}};

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.is_string()) return find_builtin(kStringMethods, name);
  if (self.is_dict()) return find_builtin(kDictMethods, name);
  return self.is_list() ? find_builtin(kListMethods, name) : nullptr;
}

Value call_method(std::string_view name, const Value& self, const Arguments& arguments) {
  const Builtin* method = find_method(self, name);
  if (!method) fail("the method '{}' of {} is not supported", name, self.description());
  return method->apply(self, arguments);
}

}  // namespace llamarada::jinja
