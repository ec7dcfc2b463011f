// The vector code behind matmul.
#pragma once

#include <cstdint>

#include "kernels/cpu/matmul.h"

namespace llamarada::cpu {

constexpr int kTileRows = 4;      // weight rows multiplied side by side
constexpr int kMaxBandRows = 64;  // widened, 256 KB of a core's L2

// One thread's share of a matmul: weight rows [first, first + count) times every row of `x`.
struct Band {
  const Tensor& weights;
  int64_t first;
  int count;       // at most kMaxBandRows
  const float* x;  // [n_rows, weights.cols]
  int n_rows;
  float* out;  // [n_rows, out_stride], each row starting with the band's [count]
  int64_t out_stride;
};

// Writes the products over as many leading columns as suit the instructions, and returns that
// number. If it is 0, `out` is untouched.
int64_t multiply_vectors(const Band& band, Instructions instructions);

}  // namespace llamarada::cpu
