// UTF-8 that may hold stray bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace llamarada {

struct Character {
  int32_t code;  // negative for a byte that begins no valid character
  size_t size;   // bytes, at least 1

  bool valid() const { return code >= 0; }
};

Character first_character(std::string_view text);  // `text` is not empty
size_t valid_utf8_prefix(std::string_view text);   // in bytes

}  // namespace llamarada
