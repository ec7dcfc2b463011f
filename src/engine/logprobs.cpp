#include "llamarada/logprobs.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "src/base/error.h"

namespace llamarada {

double log_sum_exp(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

void report_logprobs(Request& request, const LogprobOptions& options, LogprobReport report) {
  const auto latest = std::make_shared<std::span<const float>>();
  const auto score = [latest, n_top = options.n_top, report = std::move(report)](Token chosen) {
    const std::span<const float> logits = *latest;
    if (chosen >= std::ssize(logits)) {
      fail("token {} is padding, and has no log-probability; check n_tokens", chosen);
    }
    const double total = log_sum_exp(logits);
    std::vector<Logprob> top;
    for (Token token = 0; n_top > 0 && token < std::ssize(logits); ++token) {
      const double logprob = logits[token] - total;
      if (std::ssize(top) == n_top) {
        if (logprob <= top.back().logprob) continue;
        top.pop_back();
      }
      top.insert(std::ranges::upper_bound(top, logprob, std::greater(), &Logprob::logprob),
                 {token, logprob});
    }
    report({chosen, logits[chosen] - total}, top);
  };

  const std::vector<Token> prompt = options.with_prompt ? request.prompt : std::vector<Token>();
  request.logits_from = options.with_prompt ? std::optional(0) : std::nullopt;
  request.on_logits = [=](int position, std::span<const float> logits) {
    if (options.n_tokens < 0 || options.n_tokens > std::ssize(logits)) {
      fail("n_tokens is {}; it must be from 0 to {}", options.n_tokens, logits.size());
    }
    *latest = options.n_tokens > 0 ? logits.first(options.n_tokens) : logits;
    if (position + 1 < std::ssize(prompt)) score(prompt[position + 1]);
  };
  request.on_token = [score, before = std::move(request.on_token)](Token sampled) {
    const bool goes_on = !before || before(sampled);
    score(sampled);
    return goes_on;
  };
}

}  // namespace llamarada
