// A chunk's weights as plain values, through the decoders that the matvec uses.
#pragma once

#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/rows.cuh"

namespace llamarada::cuda {

// Pair `i` of a lane's four.
__device__ inline uint32_t pair_of(const uint4& pairs, int i) {
  return i == 0 ? pairs.x : i == 1 ? pairs.y : i == 2 ? pairs.z : pairs.w;
}

template <int kTerms>
__device__ inline float2 values_of(const FragmentA<kTerms>& fragment, int i) {
  float2 sum = bf16x2_values(pair_of(fragment.terms[kTerms - 1], i));
#pragma unroll
  for (int term = kTerms - 2; term >= 0; --term) {
    const float2 values = bf16x2_values(pair_of(fragment.terms[term], i));
    sum = {sum.x + values.x, sum.y + values.y};
  }
  return sum;
}

// Decodes a chunk's steps, in order. The whole warp does so together.
template <class Chunk>
class Expander {
 public:
  __device__ explicit Expander(const typename Chunk::Lane& lane) : lane_(lane) {}

  // The lane's four pairs, exactly, but for any escapes.
  __device__ void exact(int step, float2 (&pairs)[4]) {
    const auto levels = lane_.levels(step);
    if constexpr (Chunk::kScaled) {
      if (step * 16 % Chunk::kGroup == 0) start_group(step * 16 / Chunk::kGroup);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (Chunk::kScaled) {
        const float2 codes = __half22float2(bits_as<__half2>(pair_of(levels.terms[0], i)));
        const float scale = i % 2 == 0 ? scale_.x : scale_.y;
        const float offset = i % 2 == 0 ? offset_.x : offset_.y;
        pairs[i] = {fmaf(scale, codes.x, offset), fmaf(scale, codes.y, offset)};
      } else {
        pairs[i] = values_of(levels, i);
      }
    }
  }

  // The nearest bfloat16 to each of those, as an A fragment.
  __device__ uint4 nearest(int step) {
    if constexpr (!Chunk::kScaled) return lane_.levels(step).terms[0];
    float2 pairs[4];
    exact(step, pairs);
    return split_into_terms<1>(pairs[0], pairs[1], pairs[2], pairs[3]).terms[0];
  }

 private:
  __device__ void start_group(int group) {
    // A code is read as a float16, in units of 2^-24, which takes one instruction less.
    constexpr float kUnit = Chunk::kInputScale * 0x1p-109F;
    const float4 two = lane_.scales(group / 8, group % 8 / 2);
    scale_ = {kUnit * (group % 2 == 0 ? two.x : two.z), kUnit * (group % 2 == 0 ? two.y : two.w)};
    if constexpr (Chunk::kHasMins) {
      const auto offsets = lane_.offsets(group / 8);
      const auto of_row = [&](int half, float factor) {
        const float2 own = values_of(offsets, half);
        return __shfl_sync(kAllLanes, factor * (group % 2 == 0 ? own.x : own.y), group % 8 / 2, 4);
      };
      offset_ = {of_row(0, lane_.offset_scale().x), of_row(1, lane_.offset_scale().y)};
    } else {
      constexpr float kZero = Chunk::kZero * 0x1p-24F;
      offset_ = {scale_.x * -kZero, scale_.y * (-kZero * (1 << Chunk::kLowerShift))};
    }
  }

  const typename Chunk::Lane& lane_;
  float2 scale_{}, offset_{};  // of rows g and g + 8
};

// A warp calls `put(row, col, weights)` for all of a tile's chunk, with a float2 or a float of
// exact weights. Rows count within the tile, and a later call overrides an earlier one.
template <class Put>
__device__ __forceinline__ void expand_chunk(const Segment& segment, int tile, int chunk_index,
                                             const Put& put) {
  visit_chunk(segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
    const typename Chunk::Lane lane(reinterpret_cast<const Chunk*>(
        segment.chunks)[int64_t{tile} * segment.n_chunks + chunk_index]);
    const int first_col = chunk_index * Chunk::kCols;

    Expander<Chunk> expander(lane);
#pragma unroll
    for (int step = 0; step < Chunk::kCols / 16; ++step) {
      float2 pairs[4];
      expander.exact(step, pairs);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        put(row_of_pair(i), first_col + col_of_pair(4 * step + i), pairs[i]);
    }

    if constexpr (Chunk::kHasEscapes) {
      __syncwarp();
      lane.for_each_escape(segment.overflow, [&](int row, int col, float weight) {
        if (lane_index() == 0) put(row, first_col + col, weight);
      });
    }
  });
}

}  // namespace llamarada::cuda
