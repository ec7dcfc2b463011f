// A warp's product of one chunk with the matching columns of a step's rows.
//
// Activations stay in registers, as B fragments, while the chunks of several tiles pass by. There
// are two ways to hold them, which give the same bits.
#pragma once

#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/matvec_plan.h"

namespace llamarada::cuda {

// Up to kRows rows of the step, from a row and a column on.
template <class Value, int kRows>
struct StepRows {
  const MatvecInput& input;
  int first_row, first_col;

  // Spare columns of B repeat the last row.
  __device__ const Value* operator()(int row) const {
    const unsigned start = kRows == 1 ? 0 : min(first_row + row, input.n_rows - 1) * input.x.stride;
    return reinterpret_cast<const Value*>(input.x.data) + (start + first_col);
  }

  __device__ float value(int batch, int row, int col) const {
    const Value value = (*this)(8 * batch + row)[col];
    if constexpr (std::is_same_v<Value, float>) {
      return value;
    } else {
      return value.value();
    }
  }
};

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

// The order in which a chunk's products enter a sum. It is the one that suits GroupColumns: groups
// 2t and 2t + 1 of every octet make a part, and the four parts are added in turn. An unscaled chunk
// counts as two groups, for two chains of dependent products.
template <class Chunk>
struct GroupOrder {
  static constexpr int kTurns = Chunk::kScaled ? 8 * Chunk::kOctets : 2;
  static constexpr int kSteps = Chunk::kCols / 16 / kTurns, kInPart = 2 * Chunk::kOctets;

  __device__ static constexpr int group(int turn) {
    return turn % kInPart / 2 * 8 + turn / kInPart * 2 + turn % 2;
  }

  __device__ static float2 scale(const typename Chunk::Lane& lane, int turn) {
    if constexpr (Chunk::kScaled) {
      const float4 two = lane.scales(turn % kInPart / 2, turn / kInPart);
      return turn % 2 == 0 ? float2{two.x, two.y} : float2{two.z, two.w};
    }
    return {};
  }

  __device__ static void add(float4& sum, float4& part, int turn, float2 scale,
                             const float4& product) {
    if constexpr (Chunk::kScaled) {
      if (turn % kInPart == 0) part = {};
      add_scaled(part, scale, product);
      if (turn % kInPart == kInPart - 1) sum = sum + part;
    } else {
      sum = sum + product;
    }
  }
};

// Eight rows: a row in each column of B.
template <class Chunk, class Value>
struct RowColumns {
  static constexpr int kSteps = Chunk::kCols / 16, kGroupSteps = Chunk::kGroup / 16;

  FragmentB<kTermsOf<Value>> steps[kSteps];
  GroupSums<Chunk> group_sums;

  // `rows(n)` is row n from the chunk's first column.
  template <class Rows>
  __device__ void load(const Rows& rows) {
    const Value* own = rows(quad_index()) + 2 * lane_in_quad();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) steps[step] = load_fragment(own + 16 * step);
  }

  __device__ void prepare() {
    if constexpr (Chunk::kScaled) {
#pragma unroll
      for (int octet = 0; octet < Chunk::kOctets; ++octet) {
        float2 own{};
#pragma unroll
        for (int t = 0; t < 4; ++t) {
          const float2 sums =
              sums_of_groups<kGroupSteps>(&steps[(8 * octet + 2 * t) * kGroupSteps]);
          own = {t == lane_in_quad() ? sums.x : own.x, t == lane_in_quad() ? sums.y : own.y};
        }
        group_sums.set(octet, own);
      }
      scale_input<Chunk>(steps);
    }
  }

  // sum += chunk * rows, as a C fragment.
  __device__ void multiply(float4& sum, const typename Chunk::Lane& lane) const {
    using Order = GroupOrder<Chunk>;
    float4 part;
#pragma unroll
    for (int turn = 0; turn < Order::kTurns; ++turn) {
      const int first = Order::group(turn) * Order::kSteps;
      float4 product{};
#pragma unroll
      for (int step = first; step < first + Order::kSteps; ++step) {
        mma(product, lane.levels(step), steps[step]);
      }
      Order::add(sum, part, turn, Order::scale(lane, turn), product);
    }
    if constexpr (Chunk::kScaled) group_sums.add_offsets(sum, lane);
  }
};

// The rows for RowColumns, as whole lines of 128 bytes. To load fragments would take four times the
// requests, which then hold up the weights.
template <class Chunk>
struct RowLines {
  static constexpr int kLineCols = Chunk::kCols < 64 ? Chunk::kCols : 64;
  static constexpr int kLines = Chunk::kCols / kLineCols;

  // Of row lane / 8, and of the row four on. The first line waits in the table instead.
  uint4 pieces[kLines][2];

  // This warp's [8, kLinePitch] bytes of shared memory.
  __device__ static std::byte* table() {
    return shared_memory() + MatvecPlan::kTablesOffset + warp_index() * 8 * kLinePitch;
  }
  __device__ static std::byte* place_of(unsigned lane, int i) {
    return table() + (4 * i + lane / 8) * kLinePitch + lane % 8 * 16;
  }

  template <class Rows>
  __device__ void load(const Rows& rows) {
    const unsigned lane = fresh_lane_index();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Bfloat16* own = rows(4 * i + lane / 8) + lane * 8 % kLineCols;
      async_copy_16(shared_address(place_of(lane, i)), own);
#pragma unroll
      for (int line = 1; line < kLines; ++line) {
        pieces[line][i] = *reinterpret_cast<const uint4*>(own + line * kLineCols);
      }
    }
  }

  __device__ auto columns() const {
    RowColumns<Chunk, Bfloat16> x;
    const unsigned lane = fresh_lane_index();
    const uint32_t from = shared_address(table()) + lane % 8 * kLinePitch + lane / 8 * 16;
    wait_for_async_copies();
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
#pragma unroll
      for (int i = 0; i < 2 && line > 0; ++i)
        *reinterpret_cast<uint4*>(place_of(lane, i)) = pieces[line][i];
      __syncwarp();
#pragma unroll
      for (int step = 0; step < kLineCols / 16; step += 2) {
        FragmentB<1>* two = &x.steps[line * kLineCols / 16 + step];
        load_two_steps(two[0].terms[0], two[1].terms[0], from + 32 * step);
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

  template <class Rows>
  __device__ void load(const Rows& rows) {
    const Bfloat16* own = rows(0) + quad_index() * Chunk::kGroup + 2 * lane_in_quad();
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

  // Only x and z of a quad's first lane have a row.
  __device__ void multiply(float4& sum, const typename Chunk::Lane& lane) const {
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
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      sum.x += t == 0 ? part.x : __shfl_xor_sync(kAllLanes, part.x, t);
      sum.z += t == 0 ? part.y : __shfl_xor_sync(kAllLanes, part.y, t);
    }
    group_sums.add_offsets(sum, lane);
  }
};

template <class Chunk, class Value, int kRows>
using Columns =
    std::conditional_t<kRows == 1 && Chunk::kScaled, GroupColumns<Chunk>, RowColumns<Chunk, Value>>;

// The same, on their way from global memory.
template <class Chunk, class Value, int kRows>
using Arriving = std::conditional_t<loads_lines(kRows, sizeof(Value) == 4), RowLines<Chunk>,
                                    Columns<Chunk, Value, kRows>>;

// sums[i] += the chunk's escapes * batch i
template <int kBatches, class Rows>
__device__ inline void add_escapes(float4 (&sums)[kBatches], const Bf12Chunk::Lane& lane,
                                   const EscapeRecord* overflow, const Rows& rows) {
  lane.for_each_escape(overflow, [&](int row, int col, float weight) {
    const float2 own{row == row_of_pair(0) ? weight : 0, row == row_of_pair(1) ? weight : 0};
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      const float first = rows.value(i, 2 * lane_in_quad(), col);
      const float second = rows.value(i, 2 * lane_in_quad() + 1, col);
      add_scaled(sums[i], own, {first, second, first, second});
    }
  });
}

}  // namespace llamarada::cuda
