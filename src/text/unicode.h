// UTF-8 that may hold stray bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace llamarada {

struct Character {
  int32_t code;  // negative for a byte that begins no valid character
  size_t size;   // bytes, at least 1

  bool valid() const { return code >= 0; }
};

Character first_character(std::string_view text);  // `text` is not empty
size_t valid_utf8_prefix(std::string_view text);   // in bytes

// These two go by Unicode's White_Space property.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// Normalisation form C. Stray bytes stay as they are.
std::string to_nfc(std::string_view text);

// SentencePiece spells a space as U+2581.
std::string with_plain_spaces(std::string_view text);

}  // namespace llamarada
