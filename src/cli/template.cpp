// -m template: the chat template, rendered with the prompt's JSON object as its variables.
#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/modes.h"
#include "src/engine/source.h"

namespace llamarada::cli {

int render_template(const Flags& flags) {
  if (!flags.prompt) fail("-m template needs variables; give a JSON object with -i or -f");
  if (flags.system_prompt) fail("-m template takes no -y; put the system message in the JSON");
  print(open_chat_template(flags.engine.source).render(*flags.prompt));
  return 0;
}

}  // namespace llamarada::cli
