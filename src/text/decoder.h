// Token ids to text.
#pragma once

#include <span>
#include <string>

#include "src/text/tokenizer.h"

namespace llamarada {

// Yields only whole, valid UTF-8: a character that spans tokens is held until its last byte, and
// bytes that belong to no character become U+FFFD. Control tokens yield nothing.
class StreamDecoder {
 public:
  // `starts_text`: the first token opens a text or a chat reply, so the space that the tokenizer
  // puts in front of a text is dropped. False for tokens that continue a prompt's text.
  explicit StreamDecoder(const Tokenizer& tokenizer, bool starts_text = true);

  std::string push(Token token);
  std::string flush();  // at the end: U+FFFD if a character was left unfinished

 private:
  const Tokenizer* tokenizer_;
  bool at_start_;
  std::string unfinished_;  // at most 3 bytes
};

std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens);

}  // namespace llamarada
