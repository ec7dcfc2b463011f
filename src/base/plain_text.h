// Text files as editors save them.
#pragma once

#include <string>
#include <string_view>

#include "src/base/error.h"

namespace llamarada {

// Fails, naming `origin`, if the text is in UTF-16 or UTF-32, with or without a byte-order mark.
void refuse_wide_text(std::string_view bytes, std::string_view origin);

// A text file's bytes without what editors add: a byte-order mark, and the CR of each CRLF. Fails
// unless they are UTF-8.
std::string plain_text(std::string_view bytes, std::string_view origin);

}  // namespace llamarada
