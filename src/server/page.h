// The files of page/, which the build compiles in.
#pragma once

#include <string_view>

namespace llamarada::server {

extern const std::string_view kPageHtml, kPageStyle, kPageScript;

}  // namespace llamarada::server
