#include "src/cli/input.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "src/base/error.h"
#include "src/base/plain_text.h"

namespace llamarada::cli {
namespace {

// Far beyond any context, and soon reached by an endless stream.
constexpr size_t kMaxBytes = size_t{256} << 20;

[[noreturn]] void fail_to_read(const std::string& name) {
  fail("cannot read {}: {}; check the path", name, std::strerror(errno));
}

// Up to the file's end, or up to and including the byte `last`.
std::string read_through(std::FILE* file, int last, const std::string& name) {
  std::string bytes;
  for (int byte = 0; byte != last && (byte = getc_unlocked(file)) != EOF;) {
    if (bytes.size() == kMaxBytes) {
      fail("{} holds more than {} MB; give a shorter text", name, kMaxBytes >> 20);
    }
    bytes += static_cast<char>(byte);
  }
  if (std::ferror(file) != 0) fail_to_read(name);
  return plain_text(bytes, name);
}

}  // namespace

std::string read_input(const std::string& path) {
  if (path == "-") return read_through(stdin, EOF, "stdin");
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"),
                                                             std::fclose);
  if (!file) fail_to_read(path);
  return read_through(file.get(), EOF, path);
}

std::optional<std::string> read_line() {
  std::string line = read_through(stdin, '\n', "stdin");
  if (line.empty()) return std::nullopt;
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

}  // namespace llamarada::cli
