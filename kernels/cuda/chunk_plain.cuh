// Chunks of float32, float16 and bfloat16 weights.
#pragma once

#include "kernels/cuda/chunk.cuh"

namespace llamarada::cuda {

template <class Value>
struct PlainChunk : ChunkTraits {
  using Stored = Value;
  static constexpr int kCols = 128 / sizeof(Value), kGroup = kCols;

  LaneValues<Value> steps[kCols / 16][32];

  __device__ void pack(const ChunkSource<Value>& source) {
#pragma unroll 4
    for (int pair = 0; pair < kCols / 4; ++pair) {
      Value* to = &steps[pair / 4][lane_index()].values[2 * (pair % 4)];
      to[0] = source.value(pair % 2, col_of_pair(pair));
      to[1] = source.value(pair % 2, col_of_pair(pair) + 1);
    }
  }

  struct Lane {
    const PlainChunk& chunk;

    __device__ explicit Lane(const PlainChunk& chunk) : chunk(chunk) {}
    __device__ auto levels(int step) const {
      return load_fragment(chunk.steps[step][lane_index()]);
    }
  };
};

}  // namespace llamarada::cuda
