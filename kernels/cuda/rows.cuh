// Reading and writing activations, whichever type they have.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/rows.h"

namespace llamarada::cuda {

__device__ inline void assign(float& to, float value) { to = value; }

__device__ inline void assign(Bfloat16& to, float value) {
  to.bits = static_cast<uint16_t>(bf16x2_nearest(value, 0));
}

__device__ inline void store(const Activations& to, int row, int col, float value) {
  if (to.float32) {
    assign(to.row<float>(row)[col], value);
  } else {
    assign(to.row<Bfloat16>(row)[col], value);
  }
}

// `col` is even.
__device__ inline void store(const Activations& to, int row, int col, const float2& two) {
  if (to.float32) {
    *reinterpret_cast<float2*>(to.row<float>(row) + col) = two;
  } else {
    *reinterpret_cast<uint32_t*>(to.row<Bfloat16>(row) + col) = bf16x2_nearest(two.x, two.y);
  }
}

// `col` is a multiple of 4 in these two.
__device__ inline void store(const Activations& to, int row, int col, const float4& four) {
  if (to.float32) {
    *reinterpret_cast<float4*>(to.row<float>(row) + col) = four;
  } else {
    *reinterpret_cast<uint2*>(to.row<Bfloat16>(row) + col) = {bf16x2_nearest(four.x, four.y),
                                                              bf16x2_nearest(four.z, four.w)};
  }
}

__device__ inline float4 load_four(const Activations& from, int row, int col) {
  if (from.float32) return *reinterpret_cast<const float4*>(from.row<float>(row) + col);
  const uint2 pairs = *reinterpret_cast<const uint2*>(from.row<Bfloat16>(row) + col);
  const float2 a = bf16x2_values(pairs.x);
  const float2 b = bf16x2_values(pairs.y);
  return {a.x, a.y, b.x, b.y};
}

}  // namespace llamarada::cuda
