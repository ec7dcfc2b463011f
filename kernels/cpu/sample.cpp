#include "kernels/cpu/sample.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace llamarada::cpu {
namespace {

float kth_largest(std::vector<float> logits, int k) {
  std::ranges::nth_element(logits, logits.begin() + k - 1, std::greater{});
  return logits[k - 1];
}

// The least logit that top-p keeps, of those at or above `floor`.
float top_p_threshold(std::span<const float> logits, const Sampling& sampling, float max_logit,
                      float floor) {
  struct Candidate {
    float logit;
    uint64_t mass;
  };
  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  uint64_t total = 0;
  for (const float logit : logits) {
    if (logit < floor) continue;
    const uint64_t mass = mass_of(log_odds(sampling, logit, max_logit));
    if (mass > 0) candidates.push_back({logit, mass});
    total += mass;
  }

  // Quickselect by mass: `open` holds the candidate at which a sum from the top reaches `missing`.
  uint64_t missing = top_p_mass(sampling, total);
  std::span<Candidate> open = candidates;
  while (open.size() > 1) {
    const int64_t half = std::ssize(open) / 2;
    std::ranges::nth_element(open, open.begin() + half, std::greater{}, &Candidate::logit);
    uint64_t upper = 0;
    for (const Candidate& candidate : open.first(half)) upper += candidate.mass;
    if (upper >= missing) {
      open = open.first(half);
    } else {
      missing -= upper;
      open = open.subspan(half);
    }
  }
  return open.front().logit;
}

Token draw(const std::vector<float>& logits, const Sampling& sampling, int32_t position) {
  const auto likeliest = std::ranges::max_element(logits);
  const float max_logit = *likeliest;
  if (!std::isfinite(max_logit)) return kNonFiniteLogits;
  auto winner = static_cast<Token>(likeliest - logits.begin());
  if (sampling.temperature == 0) return winner;

  float floor = -INFINITY;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) {
    floor = kth_largest(logits, sampling.top_k);
  }
  if (sampling.has_top_p()) floor = top_p_threshold(logits, sampling, max_logit, floor);

  const uint64_t key = noise_key(sampling, position);
  float best_score = -INFINITY;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < floor) continue;
    const float odds = log_odds(sampling, logits[token], max_logit);
    if (sampling.min_p > 0 && !passes_min_p(sampling, odds)) continue;
    if (const float score = gumbel_score(odds, key, token); score > best_score) {
      best_score = score;
      winner = token;
    }
  }
  return winner;
}

}  // namespace

Token sample(std::span<const float> logits, const Sampling& sampling, int32_t position,
             std::span<const LogitBias> biases, std::span<const TokenUse> uses) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return kNonFiniteLogits;
  }
  std::vector<float> adjusted(logits.begin(), logits.end());
  for (const auto& [token, bias] : biases) adjusted[token] += bias;
  for (size_t token = 0; token < uses.size(); ++token) {
    adjusted[token] = penalise(sampling, adjusted[token], uses[token]);
  }
  return draw(adjusted, sampling, position);
}

}  // namespace llamarada::cpu
