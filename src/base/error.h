#pragma once

#include <stdexcept>

#include "src/base/format.h"

namespace llamarada {

// A failure that the user can act on. The message is one line: the cause, then the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(formatted<Args...>(pattern, arguments...));
}

}  // namespace llamarada
