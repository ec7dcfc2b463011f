// -m generate: continue a prompt.
#include <utility>

#include "src/cli/console.h"
#include "src/cli/interrupt.h"
#include "src/cli/modes.h"
#include "src/cli/session.h"

namespace llamarada::cli {

int generate(const Flags& flags) {
  Engine& engine = open_engine(flags.engine);
  Request request =
      reply_request(flags, engine, prompt_tokens(flags, engine.tokenizer(), engine.context()));
  request.sampling = announce_sampling(flags, engine);
  const Reply reply = print_reply(flags, engine, std::move(request), flags.prompt.value_or(""));
  return reply.outcome.finish == Finish::kCancelled ? kInterruptedStatus : 0;
}

}  // namespace llamarada::cli
