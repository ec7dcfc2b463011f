// Jinja as transformers sets it up for chat templates: sandboxed, with trim_blocks, lstrip_blocks
// and loop controls.
#pragma once

#include <ctime>
#include <string>
#include <string_view>

#include "src/text/jinja/syntax.h"

namespace llamarada::jinja {

// An Error from either function starts with `origin` and the line.
class Template {
 public:
  Template(std::string origin, std::string_view source);

  // `now` is the time that strftime_now prints.
  Text render(const Dict& variables, std::time_t now = std::time(nullptr)) const;

 private:
  std::string origin_;
  Block program_;
};

// Every string in the result is untrusted. An Error starts with `what`.
Value parse_json(std::string_view json, std::string_view what);

}  // namespace llamarada::jinja
