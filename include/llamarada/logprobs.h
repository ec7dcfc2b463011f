// Log-probabilities under the model's own distribution: before bias, penalties and temperature.
#pragma once

#include <functional>
#include <span>

#include "llamarada/request.h"

namespace llamarada {

// A token's log-probability is its logit less this.
double log_sum_exp(std::span<const float> logits);

struct Logprob {
  Token token = 0;
  double logprob = 0;
};

struct LogprobOptions {
  int n_tokens = 0;          // ids from here up are padding, as by Engine::n_tokens; 0: none is
  int n_top = 0;             // the likeliest tokens to report beside each one, best first
  bool with_prompt = false;  // whose first token nothing predicts
};

using LogprobReport = std::function<void(Logprob chosen, std::span<const Logprob> top)>;

// Has `request` report each token of its reply but an end token. Takes the place of its on_logits
// and logits_from, and runs after its on_token.
void report_logprobs(Request& request, const LogprobOptions& options, LogprobReport report);

}  // namespace llamarada
