#include "models/token_uses.h"

#include "models/checks.h"

namespace llamarada {

std::vector<TokenUse> count_token_uses(int vocab_size, std::span<const Token> prompt,
                                       std::span<const Token> reply) {
  check_tokens(vocab_size, prompt);
  check_tokens(vocab_size, reply);
  std::vector<TokenUse> uses(vocab_size);
  for (const Token token : prompt) uses[token] = kInPrompt;
  for (const Token token : reply) uses[token] += kInReply;
  return uses;
}

}  // namespace llamarada
