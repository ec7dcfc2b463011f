// The two objects that Jinja adds to Python's values: `loop` and `namespace()`.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "src/text/jinja/value.h"

namespace llamarada::jinja {

Value make_loop(const Value& items, size_t index);

// Owns the namespaces of one rendering. They can hold one another, even in a cycle, so all are
// emptied before any is freed.
class Namespaces {
 public:
  Namespaces() = default;
  Namespaces(const Namespaces&) = delete;
  Namespaces& operator=(const Namespaces&) = delete;
  ~Namespaces();

  Value make(const Arguments& arguments);
  static void set(const Value& space, std::string_view name, const Value& value);

 private:
  struct Namespace;
  std::vector<std::shared_ptr<Namespace>> all_;
};

}  // namespace llamarada::jinja
