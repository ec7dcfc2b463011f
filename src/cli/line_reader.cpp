#include "src/cli/line_reader.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>

#include "src/cli/console.h"
#include "src/cli/input.h"
#include "src/cli/interrupt.h"

namespace llamarada::cli {

class LineReader::Editor {
 public:
  Editor() {
    // Models read UTF-8, and in the C locale libedit would drop all but ASCII.
    std::setlocale(LC_CTYPE, "C.UTF-8");
    line_ = el_init("llamarada", stdin, stderr, stderr);
    history(history_, &event_, H_SETSIZE, 1000);
    el_set(line_, EL_EDITOR, "emacs");
    el_set(line_, EL_SIGNAL, 1);
    el_set(line_, EL_HIST, history, history_);
    el_set(line_, EL_PROMPT, +[](EditLine*) { return "> "; });
  }
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor() {
    el_end(line_);
    history_end(history_);
  }

  std::optional<std::string> read() {
    std::string message;
    while (true) {
      const Interrupt interrupt;
      int n_read = 0;
      const char* typed = el_gets(line_, &n_read);
      if (typed == nullptr) {
        print_note("");
        if (!interrupt.pressed()) return std::nullopt;
        message.clear();
        continue;
      }
      message += typed;
      if (!message.ends_with("\\\n")) break;
      message.erase(message.size() - 2, 1);
    }
    if (message.ends_with('\n')) message.pop_back();
    if (!message.empty()) history(history_, &event_, H_ENTER, message.c_str());
    return message;
  }

 private:
  EditLine* line_ = nullptr;
  History* history_ = history_init();
  HistEvent event_ = {};
};

LineReader::LineReader() {
  if (isatty(STDIN_FILENO) != 0 && isatty(STDERR_FILENO) != 0) editor_ = std::make_unique<Editor>();
}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::read() { return editor_ ? editor_->read() : read_line(); }

}  // namespace llamarada::cli
