// RMSNorm, of hidden states and of single Q and K heads.
#pragma once

#include <cstdint>
#include <span>

namespace llamarada::cpu {

// out = x / sqrt(mean(x^2) + eps) * weight. `x` and `out` are [n_rows, weight.size()], and may be
// the same.
void rmsnorm(const float* x, int64_t n_rows, std::span<const float> weight, float eps, float* out);

}  // namespace llamarada::cpu
