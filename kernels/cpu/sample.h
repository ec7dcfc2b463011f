// The sampler of kernels/sampling.h.
#pragma once

#include <span>

#include "kernels/sampling.h"

namespace llamarada::cpu {

// `logits` holds the ids that may be sampled, without padding; `position` is that of their row.
// `uses` is as long as `logits`, or empty. Biases of one token add up, and minus infinity bans it.
// Gives kNonFiniteLogits if a logit is not finite, or the largest is not after bias and penalties.
Token sample(std::span<const float> logits, const Sampling& sampling, int32_t position,
             std::span<const LogitBias> biases = {}, std::span<const TokenUse> uses = {});

}  // namespace llamarada::cpu
