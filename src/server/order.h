// A request for completions, read and checked. Every field is honoured or refused.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/server/served_model.h"

namespace llamarada::server {

struct Order {
  struct Prompt {
    std::vector<Token> tokens;
    std::string text = {};  // of a raw prompt
  };

  bool is_chat = false;
  std::vector<Prompt> prompts;
  int n = 1;        // choices for each prompt
  Request request;  // of every choice, less its prompt and callbacks
  std::vector<std::string> stops;
  ReplySyntax syntax;

  std::optional<int> n_top_logprobs;  // nothing: no log-probabilities at all
  bool echo = false;
  bool is_streamed = false, usage_at_end = false, usage_throughout = false;
  std::string notice;  // a line that the client should see

  int n_choices() const { return static_cast<int>(prompts.size()) * n; }
  const Prompt& prompt_of(int choice) const { return prompts[choice / n]; }
};

// Both throw Error.
Order read_chat_order(std::string_view body, const ServedModel& model);
Order read_text_order(std::string_view body, const ServedModel& model);

}  // namespace llamarada::server
