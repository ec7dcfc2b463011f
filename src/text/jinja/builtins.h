// What a template can call: filters, tests, methods and global functions.
#pragma once

#include <array>
#include <ctime>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "src/text/jinja/value.h"

namespace llamarada::jinja {

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // One value for each parameter name, undefined where none was passed. Any other argument throws.
  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(Names... names) const {
    std::array<Value, sizeof...(Names)> values;
    bind_into(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  // Returns which parameters were passed.
  std::vector<bool> bind_into(std::span<const std::string_view> names,
                              std::span<Value> values) const;

  const Value* find(std::string_view name) const;
  Arguments without_first(size_t count) const;
};

// A row of a table of filters, tests or methods.
struct Builtin {
  std::string_view name;
  Value (*apply)(const Value& self, const Arguments& arguments);
};
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

// `depth` is that of the deepest value that `body` holds on to.
Value make_function(std::function<Value(const Arguments&)> body, int depth = 0);

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments);
const Builtin* find_list_filter(std::string_view name);
bool apply_test(std::string_view name, const Value& self, const Arguments& arguments);
const Builtin* find_method(const Value& self, std::string_view name);
Value call_method(std::string_view name, const Value& self, const Arguments& arguments);

Dict dict_from(const Arguments& arguments);  // as Python's dict()

// range, dict, raise_exception and strftime_now.
Dict global_functions(std::time_t now);

}  // namespace llamarada::jinja
