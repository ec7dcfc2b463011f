// The terms in which both back ends describe a step of the model.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"
#include "src/base/token.h"

namespace llamarada {

constexpr int kPageSize = 64;       // positions in a page of the KV cache
constexpr int kMaxDecodeRows = 64;  // rows in a decode step

// One token on its way through the model.
struct alignas(16) Row {
  int32_t slot;  // the sequence: which page table and sampler state
  int32_t position;
  Token token;
  int32_t long_rope;  // 1: turn by Rope::long_frequencies
};

// Which two values of a head RoPE turns together, of its first `2 * n_pairs`.
enum class RopePairing : uint8_t {
  kNeighbours,  // (2i, 2i + 1)
  kHalves,      // (i, i + n_pairs)
};

enum class Activation : uint8_t { kSilu, kGeluTanh };

LLAMARADA_SHARED float activate(Activation activation, float x) {
  // GELU's 0.5 * (1 + tanh(z)) is sigmoid(2z), so both are x times a sigmoid.
  const float linear = activation == Activation::kSilu ? 1 : 1.5957691216F;
  const float cubic = activation == Activation::kSilu ? 0 : 0.044715F * linear;
  const float z = x * (linear + cubic * x * x);
#ifdef __CUDA_ARCH__
  return __fdividef(x, 1 + __expf(-z));
#else
  return x / (1 + expf(-z));
#endif
}

}  // namespace llamarada
