// A warp's product of one chunk with the matching columns of a step's rows.
//
// Activations stay in registers, as B fragments, while the chunks of several tiles pass by. There
// are two ways to hold them, which give the same bits.
#pragma once

#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/matvec_plan.h"

namespace llamarada::cuda {

__device__ inline float4 operator+(const float4& a, const float4& b) {
  return {__fadd_rn(a.x, b.x), __fadd_rn(a.y, b.y), __fadd_rn(a.z, b.z), __fadd_rn(a.w, b.w)};
}

constexpr uint32_t kOnes = 0x3f803f80;  // two of them

// The sum of a group's activations over each quad. They play A here, against a B of ones.
template <int kSteps>
__device__ inline float sum_of_group(const FragmentB<1>* steps) {
  const uint2 a = steps[0].terms[0];
  const uint2 b = kSteps == 2 ? steps[kSteps - 1].terms[0] : uint2{};
  float4 sums{};
  mma_bf16(sums, {a.x, a.y, b.x, b.y}, {kOnes, kOnes});
  return sums.x + sums.z;
}

// The same for two groups. Those of one step share a product, in even and odd columns.
template <int kSteps>
__device__ inline float2 sums_of_groups(const FragmentB<1>* steps) {
  if constexpr (kSteps == 2) return {sum_of_group<2>(steps), sum_of_group<2>(steps + 2)};
  const uint2 a = steps[0].terms[0];
  const uint2 b = steps[1].terms[0];
  float4 sums{};
  mma_bf16(sums, {a.x, a.y, b.x, b.y}, quad_index() % 2 == 0 ? uint2{kOnes, 0} : uint2{0, kOnes});
  return {sums.x + sums.z, sums.y + sums.w};
}

// What a scaled chunk's activations need beyond their values.
template <class Chunk>
struct GroupSums {
  // Three terms of each sum. An offset stands in two columns of A, so one product takes two.
  FragmentB<2> octets[Chunk::kOctets];

  __device__ void set(int octet, float2 sums) {
    octets[octet] = {{{take_term(sums), take_term(sums)}, {take_term(sums), 0}}};
  }

  // A group's offset multiplies its sum, so eight groups are one more product.
  __device__ void add_offsets(float4& sum, const typename Chunk::Lane& lane) const {
    float4 product{};
#pragma unroll
    for (int i = 0; i < Chunk::kOctets; ++i) mma(product, lane.offsets(i), octets[i]);
    add_scaled(sum, lane.offset_scale(), product);
  }
};

template <class Chunk, int kSteps>
__device__ inline void scale_input(FragmentB<1> (&steps)[kSteps]) {
  const uint32_t factor = bf16x2_nearest(Chunk::kInputScale, Chunk::kInputScale);
#pragma unroll
  for (auto& [terms] : steps) {
    terms[0] = {bf16x2_multiply(terms[0].x, factor), bf16x2_multiply(terms[0].y, factor)};
  }
}

// Eight rows for each of kBatches: a row in each column of B.
template <class Chunk, class Value, int kBatches>
struct RowColumns {
  static constexpr int kSteps = Chunk::kCols / 16, kGroupSteps = Chunk::kGroup / 16;

  FragmentB<kTermsOf<Value>> steps[kBatches][kSteps];
  GroupSums<Chunk> group_sums[kBatches];

  // `row_at(n)` is row n from the chunk's first column.
  template <class RowAt>
  __device__ void load(const RowAt& row_at) {
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      const Value* own = row_at(8 * i + quad_index()) + 4 * lane_in_quad();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) steps[i][step] = load_fragment(own + 16 * step);
    }
  }

  __device__ void prepare() {
    if constexpr (Chunk::kScaled) {
#pragma unroll
      for (int i = 0; i < kBatches; ++i) {
#pragma unroll
        for (int octet = 0; octet < Chunk::kOctets; ++octet) {
          float2 own{};
#pragma unroll
          for (int t = 0; t < 4; ++t) {
            const float2 sums =
                sums_of_groups<kGroupSteps>(&steps[i][(8 * octet + 2 * t) * kGroupSteps]);
            own = {t == lane_in_quad() ? sums.x : own.x, t == lane_in_quad() ? sums.y : own.y};
          }
          group_sums[i].set(octet, own);
        }
        scale_input<Chunk>(steps[i]);
      }
    }
  }

  // sums[i] += scale * the product over `count` steps
  __device__ void add_steps(float4 (&sums)[kBatches], const typename Chunk::Lane& lane, int first,
                            int count, float2 scale) const {
    float4 products[kBatches] = {};
#pragma unroll
    for (int step = first; step < first + count; ++step) {
      const auto levels = lane.levels(step);
#pragma unroll
      for (int i = 0; i < kBatches; ++i) mma(products[i], levels, steps[i][step]);
    }
#pragma unroll
    for (int i = 0; i < kBatches; ++i) add_scaled(sums[i], scale, products[i]);
  }

  // Turns zeros into chunk * batch i, as C fragments.
  __device__ void multiply(float4 (&sums)[kBatches], const typename Chunk::Lane& lane) const {
    if constexpr (!Chunk::kScaled) {
      // Two chains of dependent products, not one.
      add_steps(sums, lane, 0, kSteps / 2, {1, 1});
      add_steps(sums, lane, kSteps / 2, kSteps / 2, {1, 1});
    } else {
      // In the order in which GroupColumns adds over the lanes of a quad.
      float4 parts[4][kBatches] = {};
#pragma unroll
      for (int t = 0; t < 4; ++t) {
#pragma unroll
        for (int octet = 0; octet < Chunk::kOctets; ++octet) {
          const float4 scales = lane.scales(octet, t);
          const int first = (8 * octet + 2 * t) * kGroupSteps;
          add_steps(parts[t], lane, first, kGroupSteps, {scales.x, scales.y});
          add_steps(parts[t], lane, first + kGroupSteps, kGroupSteps, {scales.z, scales.w});
        }
      }
#pragma unroll
      for (int i = 0; i < kBatches; ++i) {
        sums[i] = (parts[0][i] + parts[1][i]) + (parts[2][i] + parts[3][i]);
        group_sums[i].add_offsets(sums[i], lane);
      }
    }
  }
};

// The rows for RowColumns, as whole lines of 128 bytes. To load fragments would take four times the
// requests, which then hold up the weights.
template <class Chunk>
struct RowLines {
  static constexpr int kLineCols = Chunk::kCols < 64 ? Chunk::kCols : 64;
  static constexpr int kLines = Chunk::kCols / kLineCols;

  uint4 pieces[kLines][2];  // of row lane / 8, and of the row four on

  template <class RowAt>
  __device__ void load(const RowAt& row_at) {
    const unsigned lane = fresh_lane_index();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Bfloat16* own = row_at(4 * i + lane / 8) + lane * 8 % kLineCols;
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        pieces[line][i] = *reinterpret_cast<const uint4*>(own + line * kLineCols);
      }
    }
  }

  // `table` is [8, kLinePitch] bytes of this warp's, in shared memory.
  __device__ auto columns(std::byte* table) const {
    RowColumns<Chunk, Bfloat16, 1> x;
    const unsigned lane = fresh_lane_index();
    std::byte* to = table + lane / 8 * kLinePitch + lane % 8 * 16;
    const auto* from =
        reinterpret_cast<const Bfloat16*>(table + lane / 4 * kLinePitch) + lane % 4 * 4;
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      *reinterpret_cast<uint4*>(to) = pieces[line][0];
      *reinterpret_cast<uint4*>(to + 4 * kLinePitch) = pieces[line][1];
      __syncwarp();
#pragma unroll
      for (int step = 0; step < kLineCols / 16; ++step) {
        x.steps[0][line * kLineCols / 16 + step] = load_fragment(from + 16 * step);
      }
      __syncwarp();
    }
    return x;
  }
};

// One row and a scaled chunk: a group in each column of B. Of a group's product only its own column
// counts, so each lane scales two groups of every eight, not all of them.
template <class Chunk>
struct GroupColumns {
  static constexpr int kGroupSteps = Chunk::kGroup / 16;

  FragmentB<1> steps[Chunk::kOctets][kGroupSteps];
  GroupSums<Chunk> group_sums;

  template <class RowAt>
  __device__ void load(const RowAt& row_at) {
    const Bfloat16* own = row_at(0) + quad_index() * Chunk::kGroup + 4 * lane_in_quad();
#pragma unroll
    for (int octet = 0; octet < Chunk::kOctets; ++octet) {
#pragma unroll
      for (int i = 0; i < kGroupSteps; ++i) {
        steps[octet][i] = load_fragment(own + 8 * Chunk::kGroup * octet + 16 * i);
      }
    }
  }

  __device__ void prepare() {
#pragma unroll
    for (int octet = 0; octet < Chunk::kOctets; ++octet) {
      const float sum = sum_of_group<kGroupSteps>(steps[octet]);
      group_sums.set(octet, {__shfl_sync(kAllLanes, sum, 8 * lane_in_quad()),
                             __shfl_sync(kAllLanes, sum, 8 * lane_in_quad() + 4)});
      scale_input<Chunk>(steps[octet]);
    }
  }

  __device__ float4 product(const typename Chunk::Lane& lane, int group) const {
    float4 c{};
#pragma unroll
    for (int i = 0; i < kGroupSteps; ++i) {
      mma(c, lane.levels(group * kGroupSteps + i), steps[group / 8][i]);
    }
    return c;
  }

  // Only x and z of the sum have a row.
  __device__ void multiply(float4 (&sums)[1], const typename Chunk::Lane& lane) const {
    float2 part{};
#pragma unroll
    for (int octet = 0; octet < Chunk::kOctets; ++octet) {
      float4 own{};
#pragma unroll
      for (int t = 0; t < 4; ++t) {
        const float4 even = product(lane, 8 * octet + 2 * t);
        const float4 odd = product(lane, 8 * octet + 2 * t + 1);
        const bool keep = t == 0 || t == lane_in_quad();
        own = {keep ? even.x : own.x, keep ? even.z : own.y, keep ? odd.y : own.z,
               keep ? odd.w : own.w};
      }
      const float4 scales = lane.scales(octet, lane_in_quad());
      part = {fmaf(scales.z, own.z, fmaf(scales.x, own.x, part.x)),
              fmaf(scales.w, own.w, fmaf(scales.y, own.y, part.y))};
    }
    const auto over_quad = [](float value) {
      value += __shfl_xor_sync(kAllLanes, value, 1);
      return value + __shfl_xor_sync(kAllLanes, value, 2);
    };
    sums[0] = {over_quad(part.x), 0, over_quad(part.y), 0};
    group_sums.add_offsets(sums[0], lane);
  }
};

template <class Chunk, class Value, int kRows>
using Columns = std::conditional_t<kRows == 1 && Chunk::kScaled, GroupColumns<Chunk>,
                                   RowColumns<Chunk, Value, 1>>;

// The same, on their way from global memory.
template <class Chunk, class Value, int kRows>
using Arriving = std::conditional_t<loads_lines(kRows, sizeof(Value) == 4), RowLines<Chunk>,
                                    Columns<Chunk, Value, kRows>>;

__device__ inline float value_of(float value) { return value; }
__device__ inline float value_of(Bfloat16 value) { return value.value(); }

// sums[i] += the chunk's escapes * batch i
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
