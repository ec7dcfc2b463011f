// White space and normal forms, in UTF-8 that may hold stray bytes.
#pragma once

#include <string>
#include <string_view>

#include "src/base/utf8.h"

namespace llamarada {

// These go by Unicode's White_Space property.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
inline std::string_view trim(std::string_view text) { return trim_end(trim_start(text)); }

// Normalisation form C. Stray bytes stay as they are.
std::string to_nfc(std::string_view text);

// SentencePiece spells a space as U+2581.
std::string with_plain_spaces(std::string_view text);

}  // namespace llamarada
