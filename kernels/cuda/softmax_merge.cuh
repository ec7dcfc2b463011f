// Merging softmaxes that each cover some of a head's positions.
#pragma once

#include "kernels/cuda/softmax.cuh"

namespace llamarada::cuda {

// A softmax over some of a head's positions, in the terms of RunningSoftmax.
template <int kDim>
struct alignas(16) SoftmaxPart {
  float sums[kDim];
  float largest, total;
};

// The same for two dimensions, in registers.
struct Slice {
  float2 sums{};
  float largest = -INFINITY, total = 0;
};

// Merges `part_at(0)` to `part_at(count - 1)`, with kBatch loads in flight.
template <int kBatch, class PartAt>
__device__ Slice merge(int count, int dim, const PartAt& part_at) {
  Slice merged;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    Slice slices[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= count) continue;
      const auto& part = part_at(first + i);
      slices[i] = {*reinterpret_cast<const float2*>(part.sums + dim), part.largest, part.total};
    }
    Slice sum{.largest = merged.largest};
#pragma unroll
    for (const Slice& slice : slices) sum.largest = fmaxf(sum.largest, slice.largest);
    const auto add = [&](const Slice& slice) {
      const float weight = weight_of(slice.largest, sum.largest);
      sum.sums = {fmaf(weight, slice.sums.x, sum.sums.x), fmaf(weight, slice.sums.y, sum.sums.y)};
      sum.total = fmaf(weight, slice.total, sum.total);
    };
    add(merged);
#pragma unroll
    for (const Slice& slice : slices) add(slice);
    merged = sum;
  }
  return merged;
}

}  // namespace llamarada::cuda
