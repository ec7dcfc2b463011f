// What a sample is, for both back ends. From a row of logits:
//
// 1. Add the bias and apply the penalties.
// 2. At temperature 0, take the first maximum. Otherwise:
// 3. top-k keeps the logits at or above the k-th largest.
// 4. top-p keeps, of those, the logits at or above the largest threshold whose kept mass exceeds
//    top_p of their total.
// 5. min-p keeps the logits whose mass is at least min_p of the largest.
// 6. The kept token with the highest gumbel_score wins, the lowest id on a tie.
//
// Masses are integers and the noise is a function of (seed, choice, position, token), so a sample
// depends on no order of summation, no batch and no earlier draw.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"
#include "llamarada/sampling.h"
#include "src/base/token.h"

namespace llamarada {

// Sampled in place of a token when a logit is NaN or infinite.
constexpr Token kNonFiniteLogits = -1;

// How a sequence has used a token: kInPrompt, plus kInReply for each time it was sampled.
using TokenUse = uint32_t;
constexpr TokenUse kInPrompt = 1, kInReply = 2;

LLAMARADA_SHARED float penalise(const Sampling& sampling, float logit, TokenUse use) {
  if (use == 0) return logit;
  logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
  const uint32_t times = use / kInReply;
  if (times == 0) return logit;
  return logit - sampling.presence_penalty - sampling.frequency_penalty * static_cast<float>(times);
}

// The log of a token's probability over that of the likeliest: at most 0.
LLAMARADA_SHARED float log_odds(const Sampling& sampling, float logit, float max_logit) {
  return (logit - max_logit) / sampling.temperature;
}

// Fixed point; the likeliest token has 2^39, so 2^24 tokens cannot overflow a sum.
LLAMARADA_SHARED uint64_t mass_of(float log_odds) {
  return static_cast<uint64_t>(expf(log_odds) * 0x1p39F);
}

// The least mass that exceeds top_p of `total`.
LLAMARADA_SHARED uint64_t top_p_mass(const Sampling& sampling, uint64_t total) {
  return static_cast<uint64_t>(static_cast<double>(total) * sampling.top_p) + 1;
}

LLAMARADA_SHARED bool passes_min_p(const Sampling& sampling, float log_odds) {
  return expf(log_odds) >= sampling.min_p;
}

// SplitMix64's finaliser.
LLAMARADA_SHARED uint64_t mix_bits(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// `position` is that of the row whose logits are sampled.
LLAMARADA_SHARED uint64_t noise_key(const Sampling& sampling, int32_t position) {
  return mix_bits(mix_bits(sampling.seed) +
                  (uint64_t{sampling.choice} << 32 | static_cast<uint32_t>(position)));
}

LLAMARADA_SHARED uint64_t noise_bits(uint64_t key, Token token) {
  return mix_bits(key + 0x9e3779b97f4a7c15 * static_cast<uint64_t>(token + 1));
}

LLAMARADA_SHARED float gumbel_score(float log_odds, uint64_t key, Token token) {
  const uint64_t bits = noise_bits(key, token);
  // Winners come from `uniform` near 0, where floats are dense; the factor keeps it below 1.
  const float uniform = (static_cast<float>(bits >> 16) + 0.5F) * 0x1.fffffep-49F;
  return log_odds - logf(-log1pf(-uniform));
}

}  // namespace llamarada
