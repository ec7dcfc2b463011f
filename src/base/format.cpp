#define FMT_HEADER_ONLY  // Debian ships no static fmt
#include "src/base/format.h"

#include <fmt/format.h>

namespace llamarada {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace llamarada
