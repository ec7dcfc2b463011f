// A chunk's weights as plain values, through the decoders that the matvec uses.
#pragma once

#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/rows.cuh"

namespace llamarada::cuda {

// A lane's four weights of a step, for row g (half 0) or row g + 8.
template <int kTerms>
__device__ inline float4 values_of(const FragmentA<kTerms>& fragment, int half, float factor = 1) {
  float4 sum{-0.0F, -0.0F, -0.0F, -0.0F};
#pragma unroll
  for (int i = kTerms - 1; i >= 0; --i) {
    const uint4& term = fragment.terms[i];
    const float2 a = bf16x2_values(half == 0 ? term.x : term.y);
    const float2 b = bf16x2_values(half == 0 ? term.z : term.w);
    sum = {fmaf(a.x, factor, sum.x), fmaf(a.y, factor, sum.y), fmaf(b.x, factor, sum.z),
           fmaf(b.y, factor, sum.w)};
  }
  return sum;
}

// What rows g and g + 8 add to every weight of a group.
template <class Lane>
__device__ inline float2 offset_of(const Lane& lane, int group) {
  const float4 upper = values_of(lane.offsets(group / 8), 0);
  const float4 lower = values_of(lane.offsets(group / 8), 1);
  const float2 own = group % 2 == 0 ? float2{upper.x, lower.x} : float2{upper.y, lower.y};
  return {lane.offset_scale().x * __shfl_sync(kAllLanes, own.x, group % 8 / 2, 4),
          lane.offset_scale().y * __shfl_sync(kAllLanes, own.y, group % 8 / 2, 4)};
}

// A warp calls `put(row, col, weights)` for all of a tile's chunk, with a float4 or a float of
// exact weights. Rows count within the tile, and a later call overrides an earlier one.
template <class Put>
__device__ __forceinline__ void expand_chunk(const Segment& segment, int tile, int chunk_index,
                                             const Put& put) {
  visit_chunk(segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
    const typename Chunk::Lane lane(reinterpret_cast<const Chunk*>(
        segment.chunks)[int64_t{tile} * segment.n_chunks + chunk_index]);
    const int first_col = chunk_index * Chunk::kCols;

#pragma unroll
    for (int step = 0; step < Chunk::kCols / 16; ++step) {
      const auto levels = lane.levels(step);
      float2 scale{1, 1};
      float2 offset{-0.0F, -0.0F};
      [[maybe_unused]] const int group = step * 16 / Chunk::kGroup;
      if constexpr (Chunk::kScaled) {
        const float4 two = lane.scales(group / 8, group % 8 / 2);
        scale = group % 2 == 0 ? float2{two.x, two.y} : float2{two.z, two.w};
        offset = offset_of(lane, group);
      }
      const auto put_half = [&](int half, float a, float b) {
        const float4 v = values_of(levels, half, Chunk::kInputScale);
        put(row_of_pair(half), first_col + col_of_pair(4 * step),
            float4{fmaf(a, v.x, b), fmaf(a, v.y, b), fmaf(a, v.z, b), fmaf(a, v.w, b)});
      };
      put_half(0, scale.x, offset.x);
      put_half(1, scale.y, offset.y);
    }

    if constexpr (Chunk::kHasEscapes) {
      __syncwarp();
      lane.for_each_escape(segment.overflow, [&](int row, int col, float weight) {
        if (lane_index() == 0 && __float_as_uint(weight) != 0) put(row, first_col + col, weight);
      });
    }
  });
}

}  // namespace llamarada::cuda
