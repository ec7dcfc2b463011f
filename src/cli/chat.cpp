// -m chat: a conversation. Every turn renders the whole history afresh, and the engine's prefix
// cache finds how much of it has been computed already.
#include <utility>

#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/interrupt.h"
#include "src/cli/line_reader.h"
#include "src/cli/modes.h"
#include "src/cli/session.h"

namespace llamarada::cli {
namespace {

class Conversation {
 public:
  Conversation(const Flags& flags, Engine& engine)
      : flags_(flags), engine_(engine), sampling_(announce_sampling(flags, engine)) {
    engine.chat_template();  // fails before anyone has typed
    note_omissions(engine.tokenizer(), flags.system_prompt.value_or(""));
    clear();
  }

  void clear() {
    history_.clear();
    if (flags_.system_prompt) history_.push_back({"system", *flags_.system_prompt});
  }

  // Throws Error if the message cannot be answered, and changes nothing either way.
  Request ask(const std::string& message) const {
    std::vector<Message> messages = history_;
    messages.push_back({"user", message});
    note_omissions(engine_.tokenizer(), message);
    std::vector<Token> prompt = engine_.tokenize_chat(messages);
    const int n = flags_.n_positions.value_or(0);
    const bool n_binds = n > 0 && n < engine_.context();
    const int limit = n_binds ? n : engine_.context();
    if (std::ssize(prompt) > limit) {
      fail(
          "the context is full: with this message the chat has {} tokens, and {} {}; send a "
          "shorter one or start a new chat",
          prompt.size(), n_binds ? "-n allows" : "the context holds", limit);
    }
    Request request = reply_request(flags_, engine_, std::move(prompt));
    request.sampling = sampling_;
    request.reuse = Reuse::kAnyPrefix;
    return request;
  }

  Finish answer(const std::string& message, Request request) {
    Reply reply = print_reply(flags_, engine_, std::move(request), "");
    if (reply.outcome.n_generated == 0) {
      note("the message was left out of the chat");
    } else {
      history_.push_back({"user", message});
      history_.push_back({"assistant", std::move(reply.text)});
    }
    return reply.outcome.finish;
  }

 private:
  const Flags& flags_;
  Engine& engine_;
  const Sampling sampling_;
  std::vector<Message> history_;
};

}  // namespace

int chat(const Flags& flags) {
  Conversation conversation(flags, open_engine(flags.engine));
  LineReader reader;
  if (reader.is_terminal()) note("Ctrl-C stops a reply, /clear starts a new chat, Ctrl-D leaves");

  for (auto message = flags.prompt ? flags.prompt : reader.read(); message;
       message = reader.read()) {
    if (message->empty()) continue;
    if (reader.is_terminal() && *message == "/clear") {
      conversation.clear();
      continue;
    }
    Request request;
    try {
      request = conversation.ask(*message);
    } catch (const Error& error) {
      // A person can try again; a script must not go on as if it had been answered.
      if (!reader.is_terminal()) throw;
      print_error(error.what());
      continue;
    }
    const Finish finish = conversation.answer(*message, std::move(request));
    if (finish == Finish::kCancelled && !reader.is_terminal()) return kInterruptedStatus;
  }
  return 0;
}

}  // namespace llamarada::cli
