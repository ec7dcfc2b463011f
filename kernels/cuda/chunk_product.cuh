// A warp's product of one chunk with the matching columns of a step's rows.
#pragma once

#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/rows.h"

namespace llamarada::cuda {

// Up to eight rows' activations over a chunk's columns, as B fragments. They stay in registers
// while the chunks of several tiles pass by.
template <class Chunk, class Value>
struct Columns {
  static constexpr int kSteps = Chunk::kCols / 16, kStepsInGroup = Chunk::kGroup / 16;
  static constexpr int kOctets = Chunk::kHasMins ? Chunk::kCols / Chunk::kGroup / 8 : 1;

  FragmentB<kTermsOf<Value>> steps[kSteps];
  FragmentB<1> group_sums[kOctets];  // of eight groups: a term of each, then a second term

  // `row` is that of the lane's quad, from the chunk's first column.
  __device__ void load(const Value* row) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      steps[step] = load_fragment(row + 16 * step + 4 * lane_in_quad());
    }
    if constexpr (Chunk::kHasMins) {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) group_sums[octet] = sum_groups(octet);
    }
  }

  // The activations play A here, against a B of ones.
  __device__ float sum_group(int group) const {
    constexpr uint32_t kOnes = 0x3f803f80;
    const uint2 a = steps[group * kStepsInGroup].terms[0];
    const uint2 b = kStepsInGroup == 2 ? steps[group * 2 + 1].terms[0] : uint2{};
    float4 sums{};
    mma_bf16(sums, {a.x, a.y, b.x, b.y}, {kOnes, kOnes});
    return sums.x + sums.z;
  }

  __device__ FragmentB<1> sum_groups(int octet) const {
    float2 own{};
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const float2 sums{sum_group(8 * octet + 2 * t), sum_group(8 * octet + 2 * t + 1)};
      own = {t == lane_in_quad() ? sums.x : own.x, t == lane_in_quad() ? sums.y : own.y};
    }
    return {uint2{take_term(own), take_term(own)}};
  }
};

// A group's minimum multiplies the sum of its activations, so eight groups are one more product.
template <class Chunk, class Value>
__device__ inline void add_mins(float4& sum, const typename Chunk::Lane& lane,
                                const Columns<Chunk, Value>& x) {
  float4 product{};
#pragma unroll
  for (int octet = 0; octet < Columns<Chunk, Value>::kOctets; ++octet) {
    mma(product, lane.mins(octet), x.group_sums[octet]);
  }
  add_scaled(sum, lane.min_scale(), product);
}

// sums[i] += chunk * x[i], as C fragments.
template <class Chunk, class Value, int kBatches>
__device__ inline void multiply_chunk(float4 (&sums)[kBatches], const typename Chunk::Lane& lane,
                                      const Columns<Chunk, Value> (&x)[kBatches]) {
  // Without scales, groups only break up the chain of dependent products.
  constexpr int kStepsInGroup = Chunk::kScaled ? Chunk::kGroup / 16 : Chunk::kCols / 32;
#pragma unroll
  for (int group = 0; group < Chunk::kCols / 16 / kStepsInGroup; ++group) {
    float4 products[kBatches] = {};
#pragma unroll
    for (int step = group * kStepsInGroup; step < (group + 1) * kStepsInGroup; ++step) {
      const auto levels = lane.levels(step);
#pragma unroll
      for (int i = 0; i < kBatches; ++i) mma(products[i], levels, x[i].steps[step]);
    }
    float2 scale{1, 1};
    if constexpr (Chunk::kScaled) scale = lane.scale(group);
#pragma unroll
    for (int i = 0; i < kBatches; ++i) add_scaled(sums[i], scale, products[i]);
  }
  if constexpr (Chunk::kHasMins) {
#pragma unroll
    for (int i = 0; i < kBatches; ++i) add_mins(sums[i], lane, x[i]);
  }
}

__device__ inline float value_of(float value) { return value; }
__device__ inline float value_of(Bfloat16 value) { return value.value(); }

// sums[i] += the chunk's escapes * x. `row_at(n)` is row n from the chunk's first column.
template <int kBatches, class RowAt>
__device__ inline void add_escapes(float4 (&sums)[kBatches], const Bf12Chunk::Lane& lane,
                                   const EscapeRecord* overflow, const RowAt& row_at) {
  lane.for_each_escape(overflow, [&](int row, int col, float weight) {
    const float2 own{row == row_of_pair(0) ? weight : 0, row == row_of_pair(1) ? weight : 0};
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      const float first = value_of(row_at(8 * i + 2 * lane_in_quad())[col]);
      const float second = value_of(row_at(8 * i + 2 * lane_in_quad() + 1)[col]);
      add_scaled(sums[i], own, {first, second, first, second});
    }
  });
}

}  // namespace llamarada::cuda
