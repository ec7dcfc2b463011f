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
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes.substr(i, 2) != "\r\n") text += bytes[i];
  }
  return text;
}

}  // namespace llamarada
