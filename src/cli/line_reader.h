#pragma once

#include <memory>
#include <optional>
#include <string>

namespace llamarada::cli {

// Messages from stdin, one a line. A terminal gets a prompt, editing and this session's history;
// there, Ctrl-C drops what was typed, and a line that ends in a backslash goes on in the next.
class LineReader {
 public:
  LineReader();
  ~LineReader();

  bool is_terminal() const { return editor_ != nullptr; }
  std::optional<std::string> read();  // nothing at the end of input

 private:
  class Editor;

  std::unique_ptr<Editor> editor_;
};

}  // namespace llamarada::cli
