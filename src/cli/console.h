// The process's output. Results go to stdout, and everything else to stderr.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "src/base/format.h"

namespace llamarada::cli {

// To stdout, unbuffered. Throws Error if it cannot all be written. Ctrl-C ends the process if it
// comes while this waits for a pipe.
void print(std::string_view text);

// One line to stderr. It starts on a line of its own, and takes the progress bar away.
void print_note(std::string_view line);
void print_error(std::string_view message);

template <class... Args>
void note(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  print_note(formatted<Args...>(pattern, arguments...));
}

// A bar below the cursor, if stderr is a terminal and the work has taken a moment. It goes when
// `done` reaches `total`, or at the next output. Any thread may call this.
void show_progress(const std::string& label, uint64_t done, uint64_t total);

}  // namespace llamarada::cli
