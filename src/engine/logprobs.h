// Log-probabilities under the model's own distribution: before bias, penalties and temperature.
#pragma once

#include <functional>
#include <span>

#include "src/engine/request.h"

namespace llamarada {

// A token's log-probability is its logit less this.
double log_sum_exp(std::span<const float> logits);

struct Logprob {
  Token token = 0;
  double logprob = 0;
};

// Has `request` report each token of its reply, with the likeliest `n_top` of ids below `n_tokens`,
// best first. Takes the place of its on_logits, and runs before its on_token.
void report_logprobs(Request& request, int n_tokens, int n_top,
                     std::function<void(Logprob sampled, std::span<const Logprob> top)> report);

}  // namespace llamarada
