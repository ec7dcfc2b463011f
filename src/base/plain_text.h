#pragma once

#include <string>
#include <string_view>

#include "src/base/error.h"

namespace llamarada {

// A text file's bytes without what editors add: a byte-order mark, and the CR of each CRLF.
inline std::string plain_text(std::string_view bytes, std::string_view origin) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    fail("{} is in UTF-16; save it as UTF-8", origin);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  std::string text;
  text.reserve(bytes.size());
  for (size_t end = 0; (end = bytes.find("\r\n")) != std::string_view::npos;) {
    text += bytes.substr(0, end);
    bytes.remove_prefix(end + 1);
  }
  text += bytes;
  return text;
}

}  // namespace llamarada
