#include "src/cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

#include "src/base/error.h"
#include "src/cli/interrupt.h"

namespace llamarada::cli {
namespace {

using namespace std::chrono_literals;

bool write_all(int descriptor, std::string_view text, bool outlasts_signals = true) {
  while (!text.empty()) {
    const ssize_t n_written = write(descriptor, text.data(), text.size());
    if (n_written < 0 && (errno != EINTR || !outlasts_signals)) return false;
    text.remove_prefix(std::max<ssize_t>(n_written, 0));
  }
  return true;
}

// What is on the screen, of which a process has one.
struct Screen {
  const bool has_stdout = isatty(STDOUT_FILENO) != 0, has_stderr = isatty(STDERR_FILENO) != 0;
  std::mutex mutex;
  bool mid_line = false;
  bool in_progress = false, has_bar = false;
  std::chrono::steady_clock::time_point next_draw;

  // Replaces the line below the cursor: make room for it, save the cursor, write, and restore.
  static void draw_below(const std::string& line) {
    write_all(STDERR_FILENO, "\033D\033M\0337\033D\r" + line + "\033[K\0338");
  }

  void end_progress() {
    if (has_bar) draw_below("");
    in_progress = has_bar = false;
  }
};

Screen screen;

}  // namespace

void print(std::string_view text) {
  if (text.empty()) return;
  const std::scoped_lock lock(screen.mutex);
  screen.end_progress();
  screen.mid_line = screen.has_stdout && text.back() != '\n';
  // A terminal catches up by itself, but a pipe's reader, such as a pager, may never read again.
  if (write_all(STDOUT_FILENO, text, /*outlasts_signals=*/screen.has_stdout)) return;
  if (errno == EINTR) {
    write_all(STDERR_FILENO, "stopped: interrupted\n");
    std::_Exit(kInterruptedStatus);
  }
  fail("cannot write the output: {}; make room or send it elsewhere", std::strerror(errno));
}

void print_note(std::string_view line) {
  const std::scoped_lock lock(screen.mutex);
  screen.end_progress();
  const bool break_line = std::exchange(screen.mid_line, false) && screen.has_stderr;
  write_all(STDERR_FILENO, formatted("{}{}\n", break_line ? "\n" : "", line));
}

void print_error(std::string_view message) try {
  // A message may quote a stranger's file, which must not add lines or steer the terminal.
  std::string line(message);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  note("error: {}", line);
} catch (const std::bad_alloc&) {
  write_all(STDERR_FILENO, "error: out of memory\n");
}

void show_progress(const std::string& label, uint64_t done, uint64_t total) {
  if (!screen.has_stderr) return;
  const std::scoped_lock lock(screen.mutex);
  if (done >= total) return screen.end_progress();
  const auto now = std::chrono::steady_clock::now();
  if (!std::exchange(screen.in_progress, true)) screen.next_draw = now + 100ms;
  if (now < screen.next_draw) return;
  screen.next_draw = now + 50ms;
  screen.has_bar = true;

  constexpr int kWidth = 30;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const std::string filled(static_cast<size_t>(share * kWidth), '#');
  Screen::draw_below(formatted("{:.40} [{:<{}}] {:3.0f}%", label, filled, kWidth, share * 100));
}

}  // namespace llamarada::cli
