// Text files as editors save them.
#pragma once

#include <string>
#include <string_view>

#include "src/base/error.h"

namespace llamarada {

// Fails, naming `origin`, if the text is in UTF-16 or UTF-32, with or without a byte-order mark.
void refuse_wide_text(std::string_view bytes, std::string_view origin);

// Each CRLF or CR as LF, as Python reads a text file.
std::string with_lf_endings(std::string_view bytes);

// A text file with no byte-order mark, and with LF endings. Fails unless it is UTF-8.
std::string plain_text(std::string_view bytes, std::string_view origin);

}  // namespace llamarada
