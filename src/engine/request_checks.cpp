#include "src/engine/request_checks.h"

#include <set>
#include <utility>

#include "models/checks.h"
#include "src/base/error.h"

namespace llamarada {

void validate(const Request& request, int vocab_size, int context) {
  check_sampling(request.sampling);
  check_number(request.max_tokens >= 0, "the token limit", request.max_tokens, "0 or more");
  const int n_guesses = request.n_guesses.value_or(0);
  check_number(n_guesses >= 0, "the number of guesses", n_guesses, "0 or more");
  const int logits_from = request.logits_from.value_or(0);
  check_number(logits_from >= 0, "the first position with logits", logits_from, "0 or more");

  if (request.prompt.empty()) fail("the prompt is empty and this model has no BOS; give a prompt");
  if (std::cmp_greater(request.prompt.size(), context)) {
    fail("the prompt has {} tokens and the context holds {}; shorten it or use a larger context",
         request.prompt.size(), context);
  }
  const auto require_token = [&](Token token) {
    if (token < 0 || token >= vocab_size) {
      fail("token {} is not in the model's vocabulary; ids run from 0 to {}", token,
           vocab_size - 1);
    }
  };
  for (const Token token : request.prompt) require_token(token);

  std::set<Token> biased;
  for (const auto& [token, bias] : request.biases) {
    require_token(token);
    check_number(true, "a logit bias", bias, "finite");
    if (!biased.insert(token).second) fail("token {} has two logit biases; give it one", token);
  }
}

}  // namespace llamarada
