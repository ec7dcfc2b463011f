// -m tokenize: the prompt's ids, as the model gets them.
#include "src/cli/console.h"
#include "src/cli/modes.h"
#include "src/cli/session.h"

namespace llamarada::cli {

int tokenize(const Flags& flags) {
  std::string line;
  for (const Token token : prompt_tokens(flags, open_tokenizer(flags.engine.source), kAnyLength)) {
    if (!line.empty()) line += ' ';
    line += std::to_string(token);
  }
  print(line + "\n");
  return 0;
}

}  // namespace llamarada::cli
