// Operands of mma.m16n8k16, at any precision.
//
// Lane 4g + t of a warp holds these elements, as pairs along k or n:
//
//   A [16, 16]   x: (g, 2t)   y: (g + 8, 2t)   z: (g, 2t + 8)   w: (g + 8, 2t + 8)
//   B [16, 8]    x: (2t, g)   y: (2t + 8, g)
//   C [16, 8]    x, y: (g, 2t)   z, w: (g + 8, 2t)
//
// Tensor cores multiply bfloat16, which has 8 significant bits. A wider value is the exact sum of
// several such terms, two for float16 and three for float32, so one code path serves them all.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/warp.cuh"
#include "kernels/portable.h"

namespace llamarada::cuda {

__device__ inline int quad_index() { return lane_index() / 4; }    // g
__device__ inline int lane_in_quad() { return lane_index() % 4; }  // t

// Over the lanes that have the same place in their quads.
__device__ inline float quads_sum(float value) {
#pragma unroll
  for (int distance = 4; distance < 32; distance *= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

template <class Value>
constexpr int kTermsOf = sizeof(Value) == 4            ? 3
                         : std::is_same_v<Value, Half> ? 2
                                                       : 1;

// Terms come largest first.
template <int kTerms>
struct FragmentA {
  uint4 terms[kTerms];
};

template <int kTerms>
struct FragmentB {
  uint2 terms[kTerms];
};

// The next term of a pair, which is left holding the remainder.
__device__ inline uint32_t take_term(float2& pair) {
  const uint32_t term = bf16x2_nearest(pair.x, pair.y);
  const float2 taken = bf16x2_values(term);
  pair = {pair.x - taken.x, pair.y - taken.y};
  return term;
}

template <int kTerms>
__device__ inline FragmentA<kTerms> split_into_terms(float2 x, float2 y, float2 z, float2 w) {
  FragmentA<kTerms> fragment;
#pragma unroll
  for (uint4& term : fragment.terms)
    term = {take_term(x), take_term(y), take_term(z), take_term(w)};
  return fragment;
}

// Eight values in memory, in the order of a lane's registers.
template <class Value>
struct alignas(16) LaneValues {
  Value values[8];
};

__device__ inline FragmentA<1> load_fragment(const LaneValues<Bfloat16>& lane) {
  return {*reinterpret_cast<const uint4*>(&lane)};
}

__device__ inline FragmentA<2> load_fragment(const LaneValues<Half>& lane) {
  const uint4 pairs = *reinterpret_cast<const uint4*>(&lane);
  const auto widen = [](uint32_t pair) { return __half22float2(bits_as<__half2>(pair)); };
  return split_into_terms<2>(widen(pairs.x), widen(pairs.y), widen(pairs.z), widen(pairs.w));
}

__device__ inline FragmentA<3> load_fragment(const LaneValues<float>& lane) {
  const float4 a = reinterpret_cast<const float4*>(&lane)[0];
  const float4 b = reinterpret_cast<const float4*>(&lane)[1];
  return split_into_terms<3>({a.x, a.y}, {a.z, a.w}, {b.x, b.y}, {b.z, b.w});
}

// `values` is column 2t of a step, in the row that is column g of B.
__device__ inline FragmentB<1> load_fragment(const Bfloat16* values) {
  const auto* pairs = reinterpret_cast<const uint32_t*>(values);
  return {uint2{pairs[0], pairs[4]}};
}

__device__ inline FragmentB<3> load_fragment(const float* values) {
  float2 x = reinterpret_cast<const float2*>(values)[0];
  float2 y = reinterpret_cast<const float2*>(values)[4];
  FragmentB<3> fragment;
#pragma unroll
  for (uint2& term : fragment.terms) term = {take_term(x), take_term(y)};
  return fragment;
}

// Two steps of eight rows in shared memory. Lane 8i + r gives the address of row r's column 8i.
__device__ inline void load_two_steps(uint2& first, uint2& second, uint32_t address) {
  const uint4 pairs = load_matrices(address);
  first = {pairs.x, pairs.y};
  second = {pairs.z, pairs.w};
}

// Smallest products first, and without those below float32's precision.
template <int kTermsA, int kTermsB, class Visit>
__device__ __forceinline__ void for_each_term_pair(const Visit& visit) {
#pragma unroll
  for (int rank = 2; rank >= 0; --rank) {
#pragma unroll
    for (int i = 0; i < kTermsA; ++i) {
      if (i <= rank && rank - i < kTermsB) visit(i, rank - i);
    }
  }
}

// c += a * b
template <int kTermsA, int kTermsB>
__device__ inline void mma(float4& c, const FragmentA<kTermsA>& a, const FragmentB<kTermsB>& b) {
  for_each_term_pair<kTermsA, kTermsB>([&](int i, int j) { mma_bf16(c, a.terms[i], b.terms[j]); });
}

// Never fused with a multiplication, so that every kernel rounds alike.
__device__ inline float4 operator+(const float4& a, const float4& b) {
  return {__fadd_rn(a.x, b.x), __fadd_rn(a.y, b.y), __fadd_rn(a.z, b.z), __fadd_rn(a.w, b.w)};
}

// c += scale * d, where scale.x goes with row g and scale.y with row g + 8.
__device__ inline void add_scaled(float4& c, float2 scale, const float4& d) {
  c = {fmaf(scale.x, d.x, c.x), fmaf(scale.x, d.y, c.y), fmaf(scale.y, d.z, c.z),
       fmaf(scale.y, d.w, c.w)};
}

// An integer in the low byte of a half is a bfloat16, in units of 2^-133. One FMA scales two of
// them up and takes a bias off; the largest factor there is leaves them in units of kLevelUnit.
constexpr float kLevelUnit = 0x1p-6F;

template <int kBias = 128>
__device__ inline uint32_t levels_of(uint32_t low_bytes) {
  static_assert(kBias == 0 || kBias == 128);
  constexpr uint32_t kLargest = 0x7f007f00, kMinusTwo = 0xc000c000;
  return bf16x2_fma(low_bytes, kLargest, kBias == 0 ? 0 : kMinusTwo);
}

}  // namespace llamarada::cuda
