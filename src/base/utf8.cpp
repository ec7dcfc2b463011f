#include "src/base/utf8.h"

#include <utf8proc.h>

namespace llamarada {

Character first_character(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  if (bytes[0] < 0x80) return {.code = bytes[0], .size = 1};
  int32_t code = -1;
  const auto size = utf8proc_iterate(bytes, std::ssize(text), &code);
  return {.code = code, .size = size > 0 ? static_cast<size_t>(size) : 1};
}

size_t valid_utf8_prefix(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character character = first_character(text.substr(size));
    if (!character.valid()) break;
    size += character.size;
  }
  return size;
}

}  // namespace llamarada
