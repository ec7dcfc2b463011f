// One choice of a response, from text and tokens to OpenAI's JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llamarada/logprobs.h"
#include "src/server/order.h"
#include "src/text/decoder.h"

namespace llamarada::server {

struct ScoredToken {
  Logprob chosen;
  std::vector<Logprob> top;
};

class ChoiceWriter {
 public:
  // Keeps references. `id` makes the ids of its tool calls unique.
  ChoiceWriter(const Order& order, const Tokenizer& tokenizer, int index, std::string id);

  void add(std::string_view text);
  void add(const ScoredToken& token);
  void finish(Finish reason);

  bool wants_no_more() const { return parser_.has_ended(); }
  bool has_news() const;
  // An item of "choices", with all that has been added since the last.
  std::string take();

 private:
  // Lists without their brackets. A chat has whole entries in `tokens`, and no other.
  struct Columns {
    std::string tokens, logprobs, tops, offsets;
  };

  void add_columns(Token token, std::string_view logprob, std::string_view top);
  std::string message() const;
  std::string logprobs() const;

  const Order& order_;
  const Tokenizer& tokenizer_;
  int index_;
  std::string id_;
  ReplyParser parser_;
  StreamDecoder decoder_;           // for offsets
  size_t n_characters_ = 0;         // that it has given
  std::string_view unscored_echo_;  // the prompt's text from there on

  bool is_first_ = true;
  ReplyParts parts_;
  Columns columns_;
  std::string_view finish_reason_;
};

}  // namespace llamarada::server
