#include "src/engine/request_checks.h"

#include <cmath>
#include <set>
#include <string_view>
#include <utility>

#include "src/base/error.h"

namespace llamarada {
namespace {

template <class Number>
void require(bool holds, std::string_view name, Number value, std::string_view range) {
  if (!holds || !std::isfinite(value)) fail("{} is {}; it must be {}", name, value, range);
}

void validate(const Sampling& s) {
  require(s.temperature >= 0, "the temperature", s.temperature, "0 or more");
  require(s.top_k >= 0, "top-k", s.top_k, "0 or more");
  require(s.top_p >= 0 && s.top_p <= 1, "top-p", s.top_p, "from 0 to 1");
  require(s.min_p >= 0 && s.min_p <= 1, "min-p", s.min_p, "from 0 to 1");
  require(s.repetition_penalty > 0, "the repetition penalty", s.repetition_penalty, "above 0");
  require(true, "the presence penalty", s.presence_penalty, "finite");
  require(true, "the frequency penalty", s.frequency_penalty, "finite");
}

}  // namespace

void validate(const Request& request, int vocab_size, int context) {
  validate(request.sampling);
  require(request.max_tokens >= 0, "the token limit", request.max_tokens, "0 or more");
  const int n_guesses = request.n_guesses.value_or(0);
  require(n_guesses >= 0, "the number of guesses", n_guesses, "0 or more");
  const int logits_from = request.logits_from.value_or(0);
  require(logits_from >= 0, "the first position with logits", logits_from, "0 or more");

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
    require(true, "a logit bias", bias, "finite");
    if (!biased.insert(token).second) fail("token {} has two logit biases; give it one", token);
  }
}

}  // namespace llamarada
