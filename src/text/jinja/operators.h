// Python's operators, and Jinja's rules for looking inside a value.
#pragma once

#include <compare>
#include <string_view>

#include "src/text/jinja/value.h"

namespace llamarada::jinja {

// `symbol` is one of + - * / // % ** ~
Value calculate(std::string_view symbol, const Value& left, const Value& right);

// `symbol` is one of == != < <= > >= in, or "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);
bool equal(const Value& left, const Value& right);
std::partial_ordering order(const Value& left, const Value& right);

// `self.name` prefers a method to a dict's entry, and `self[key]` the entry. What is not there is
// undefined, but looking inside an undefined value throws.
Value get_attribute(const Value& self, std::string_view name);
Value get_item(const Value& self, const Value& key);
Value get_slice(const Value& self, const Value& start, const Value& stop, const Value& step);

// A list of what a loop visits: items, characters or keys.
Value iterate(const Value& self);
size_t length(const Value& self);

}  // namespace llamarada::jinja
