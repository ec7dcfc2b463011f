#include "src/base/plain_text.h"

#include <algorithm>

#include "src/base/utf8.h"

namespace llamarada {

void refuse_wide_text(std::string_view bytes, std::string_view origin) {
  // With no mark, the zero byte of any ASCII character gives it away.
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ||
      bytes.find('\0') != std::string_view::npos) {
    fail("{} is UTF-16 or UTF-32, or is not text; save it as UTF-8", origin);
  }
}

std::string with_lf_endings(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  for (size_t end = 0; (end = bytes.find('\r')) != std::string_view::npos;) {
    text += bytes.substr(0, end);
    bytes.remove_prefix(end + 1);
    if (!bytes.starts_with('\n')) text += '\n';
  }
  text += bytes;
  return text;
}

std::string plain_text(std::string_view bytes, std::string_view origin) {
  refuse_wide_text(bytes, origin);
  if (const size_t valid = valid_utf8_prefix(bytes); valid < bytes.size()) {
    fail("{} is not UTF-8 at byte 0x{:02X} of line {}; save it as UTF-8", origin,
         static_cast<uint8_t>(bytes[valid]), 1 + std::ranges::count(bytes.substr(0, valid), '\n'));
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  return with_lf_endings(bytes);
}

}  // namespace llamarada
