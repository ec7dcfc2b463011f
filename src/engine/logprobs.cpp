#include "src/engine/logprobs.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

namespace llamarada {

double log_sum_exp(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

void report_logprobs(Request& request, int n_tokens, int n_top,
                     std::function<void(Logprob, std::span<const Logprob>)> report) {
  const auto latest = std::make_shared<std::span<const float>>();
  request.logits_from.reset();
  request.on_logits = [=](int, std::span<const float> logits) { *latest = logits.first(n_tokens); };
  request.on_token = [=, report = std::move(report), next = std::move(request.on_token),
                      top = std::vector<Logprob>()](Token sampled) mutable {
    const std::span<const float> logits = *latest;
    const double total = log_sum_exp(logits);
    top.clear();
    for (Token token = 0; n_top > 0 && token < n_tokens; ++token) {
      const double logprob = logits[token] - total;
      if (std::ssize(top) == n_top) {
        if (logprob <= top.back().logprob) continue;
        top.pop_back();
      }
      top.insert(std::ranges::upper_bound(top, logprob, std::greater(), &Logprob::logprob),
                 {token, logprob});
    }
    report({sampled, logits[sampled] - total}, top);
    return !next || next(sampled);
  };
}

}  // namespace llamarada
