// fmt's formatting behind one compiled function, so that no other file instantiates it.
#pragma once

#include <fmt/core.h>

#include <string>

namespace llamarada {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

// Takes numbers and strings; pass a path as `path.string()`.
template <class... Args>
std::string formatted(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

}  // namespace llamarada
