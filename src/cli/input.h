// Text from files and pipes, without a byte-order mark and with LF line ends. Each throws Error.
#pragma once

#include <optional>
#include <string>

namespace llamarada::cli {

std::string read_input(const std::string& path);  // "-" is stdin

// Of stdin, without its line end. Nothing at the end of input.
std::optional<std::string> read_line();

}  // namespace llamarada::cli
