#include "kernels/cpu/sample.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <vector>

namespace llamarada::cpu {
namespace {

float kth_largest(std::vector<float> logits, int k) {
  std::ranges::nth_element(logits, logits.begin() + k - 1, std::greater{});
  return logits[k - 1];
}

// The least logit that top-p keeps, of those at or above `floor`. A histogram of the masses narrows
// it down to one bin, and quickselect finds it there.
float top_p_threshold(std::span<const float> logits, const Sampling& sampling, float max_logit,
                      float floor) {
  constexpr int kBinsPerUnit = 16, kBins = 28 * kBinsPerUnit;  // log odds of -28 have no mass
  const auto odds = [&](float logit) { return log_odds(sampling, logit, max_logit); };
  const auto bin_of = [&](float logit) {
    return static_cast<int>(std::min(-odds(logit) * kBinsPerUnit, float{kBins}));
  };

  std::array<uint64_t, kBins> masses{};
  for (const float logit : logits) {
    if (logit >= floor && bin_of(logit) < kBins) masses[bin_of(logit)] += mass_of(odds(logit));
  }
  uint64_t missing = top_p_mass(sampling, std::reduce(masses.begin(), masses.end()));
  int bin = 0;
  while (masses[bin] < missing) missing -= masses[bin++];

  std::vector<float> candidates;
  for (const float logit : logits) {
    if (logit >= floor && bin_of(logit) == bin) candidates.push_back(logit);
  }
  std::span<float> open = candidates;
  while (open.size() > 1) {
    const int64_t half = std::ssize(open) / 2;
    std::ranges::nth_element(open, open.begin() + half, std::greater{});
    uint64_t upper = 0;
    for (const float logit : open.first(half)) upper += mass_of(odds(logit));
    if (upper >= missing) {
      open = open.first(half);
    } else {
      missing -= upper;
      open = open.subspan(half);
    }
  }
  return open.front();
}

// More than gumbel_score adds: that is below -log(uniform), and 0.7 is above log(2).
float noise_bound(uint64_t key, Token token) {
  return 0.7F * static_cast<float>(std::countl_zero(noise_bits(key, token)) + 1);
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
  float best_score = gumbel_score(0, key, winner);
  for (Token token = 0; token < std::ssize(logits); ++token) {
    const float odds = log_odds(sampling, logits[token], max_logit);
    if (odds + noise_bound(key, token) < best_score) continue;
    if (logits[token] < floor || !passes_min_p(sampling, odds)) continue;
    const float score = gumbel_score(odds, key, token);
    if (score > best_score || (score == best_score && token < winner)) {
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
