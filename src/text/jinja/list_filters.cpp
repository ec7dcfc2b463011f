// Filters on whatever can be iterated: `messages | selectattr('role', 'eq', 'user') | last`.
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

// Follows a path such as "function.name" or "0"; with no path, gives the item itself.
Value follow(Value item, const Value& path) {
  spend();
  if (!path.is_string()) return path.is_given() ? get_item(item, path) : item;
  for (Text& part : split(path.text(), ".", -1)) {
    const bool index = part.bytes().find_first_not_of("0123456789") == std::string::npos;
    const Value key = std::move(part);
    item = get_item(item, index ? apply_filter("int", key, {}) : key);
  }
  return item;
}

struct Keyed {
  Value key, item;
  bool operator<(const Keyed& other) const { return order(key, other.key) < 0; }
};

std::vector<Keyed> with_keys(const Value& self, const Value& path, const Value& case_sensitive) {
  std::vector<Keyed> keyed;
  for (const Value items = iterate(self); const Value& item : items.list()) {
    Value key = follow(item, path);
    if (key.is_string() && !case_sensitive.is_true()) key = change_case(key.text(), Case::kLower);
    keyed.push_back({key, item});
  }
  return keyed;
}

Value sort(const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] =
      arguments.bind("reverse", "case_sensitive", "attribute");
  std::vector<Keyed> keyed = with_keys(self, path, case_sensitive);
  std::stable_sort(
      keyed.begin(), keyed.end(),
      [down = reverse.is_true()](const Keyed& a, const Keyed& b) { return down ? b < a : a < b; });
  List items;
  for (const Keyed& one : keyed) items.push_back(one.item);
  return items;
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind("case_sensitive", "by", "reverse");
  const int column = by.optional_bytes() == "value";
  return sort(call_method("items", self, {}), {{reverse, case_sensitive, column}, {}});
}

Value unique(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  Dict seen;
  List items;
  for (const auto& [key, item] : with_keys(self, path, case_sensitive)) {
    if (!seen.find(key)) items.push_back(item);
    seen.set(key, true);
  }
  return {std::move(items), Kind::kGenerator};
}

template <bool kLargest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const std::vector<Keyed> keyed = with_keys(self, path, case_sensitive);
  if (keyed.empty()) return {};
  return kLargest ? std::max_element(keyed.begin(), keyed.end())->item
                  : std::min_element(keyed.begin(), keyed.end())->item;
}

Value sum(const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.is_defined() ? start : 0;
  for (const Keyed& one : with_keys(self, path, true)) total = calculate("+", total, one.key);
  return total;
}

Value join(const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  Text out;
  Value before;
  for (const Value items = iterate(self); const Value& item : items.list()) {
    append_value(out, std::exchange(before, separator));
    append_value(out, follow(item, path));
  }
  return out;
}

// map and select take anything false, none included, for an empty list.
Value iterate_leniently(const Value& self) { return self.is_true() ? iterate(self) : List(); }

Value map(const Value& self, const Arguments& arguments) {
  const Arguments rest = arguments.without_first(1);
  List results;
  for (const Value items = iterate_leniently(self); const Value& item : items.list()) {
    if (arguments.positional.empty()) {
      const auto [path, otherwise] = arguments.bind("attribute", "default");
      const Value found = follow(item, path);
      results.push_back(found.is_defined() || !otherwise.is_given() ? found : otherwise);
    } else {
      const std::string_view name = arguments.positional[0].bytes();
      if (name == "map") fail("a map of maps is not supported");  // its depth would be unbounded
      results.push_back(apply_filter(name, item, rest));
    }
  }
  return {std::move(results), Kind::kGenerator};
}

// The arguments are a path if kByAttribute, then maybe a test's name and its own arguments.
template <bool kKeep, bool kByAttribute>
Value select(const Value& self, const Arguments& arguments) {
  const List& given = arguments.positional;
  const size_t test = kByAttribute ? 1 : 0;
  if (kByAttribute && given.empty()) fail("selectattr and rejectattr need an attribute");
  const Arguments rest = arguments.without_first(test + 1);
  List kept;
  for (const Value items = iterate_leniently(self); const Value& item : items.list()) {
    const Value subject = follow(item, kByAttribute ? given[0] : Value());
    const bool passes =
        test < given.size() ? apply_test(given[test].bytes(), subject, rest) : subject.is_true();
    if (passes == kKeep) kept.push_back(item);
  }
  return {std::move(kept), Kind::kGenerator};
}

Value list(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return iterate(self).list();
}

template <bool kLast>
Value outermost(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const Value items = !kLast && self.kind() == Kind::kGenerator ? self.consume(1) : iterate(self);
  if (items.list().empty()) return {};
  return kLast ? items.list().back() : items.list().front();
}

Value reverse(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const Value none = Value::none();
  if (self.is_string()) return get_slice(self, none, none, -1);
  return {get_slice(list(self, {}), none, none, -1).list(), Kind::kGenerator};
}

Value length_filter(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return length(self);
}

Value items(const Value& self, const Arguments& arguments) {
  if (!self.is_defined()) return {List(), Kind::kGenerator};
  return {call_method("items", self, arguments).list(), Kind::kGenerator};
}

constexpr Builtin kFilters[] = {
    {"count", length_filter},
    {"dictsort", dictsort},
    {"first", outermost<false>},
    {"items", items},
    {"join", join},
    {"last", outermost<true>},
    {"length", length_filter},
    {"list", list},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

const Builtin* find_list_filter(std::string_view name) { return find_builtin(kFilters, name); }

}  // namespace llamarada::jinja
