// A warp's product of one chunk with the matching columns of a step's rows.
//
// Activations stay in registers, as B fragments, while the chunks of several tiles pass by. Fewer
// rows than B has columns take fewer registers, and give the same bits.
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

// The order in which a chunk's products enter a sum. It suits GroupColumns: groups 0 and 1 of every
// octet, then 2 and 3, and so on. An unscaled chunk counts as two groups, for two chains of
// dependent products.
template <class Chunk>
struct GroupOrder {
  static constexpr int kTurns = Chunk::kScaled ? 8 * Chunk::kOctets : 2;
  static constexpr int kSteps = Chunk::kCols / 16 / kTurns, kInQuarter = 2 * Chunk::kOctets;

  __device__ static constexpr int group(int turn) {
    return turn % kInQuarter / 2 * 8 + turn / kInQuarter * 2 + turn % 2;
  }

  // Of a turn, or of its like some quarters on.
  __device__ static float2 scale(const typename Chunk::Lane& lane, int turn, int quarters = 0) {
    if constexpr (Chunk::kScaled) {
      const float4 two = lane.scales(turn % kInQuarter / 2, turn / kInQuarter + quarters);
      return turn % 2 == 0 ? float2{two.x, two.y} : float2{two.z, two.w};
    }
    return {};
  }

  __device__ static void add(float4& sum, float2 scale, const float4& product) {
    if constexpr (Chunk::kScaled) {
      add_scaled(sum, scale, product);
    } else {
      sum = sum + product;
    }
  }
};

// Eight rows: a row in each column of B. Or four rows and a scaled chunk, in two halves: columns 4
// to 7 have the first four groups of each octet, and columns 0 to 3 the others.
template <class Chunk, class Value, int kHalves = 1>
struct RowColumns {
  static constexpr int kSteps = Chunk::kCols / 16 / kHalves, kGroupSteps = Chunk::kGroup / 16;

  FragmentB<kTermsOf<Value>> steps[kSteps];
  GroupSums<Chunk> group_sums;

  // Where a group, or its like in the other half, lies among those held.
  __device__ static constexpr int held(int group) {
    return group / 8 * (8 / kHalves) + group % (8 / kHalves);
  }

  // `rows(n)` is row n from the chunk's first column.
  template <class Rows>
  __device__ void load(const Rows& rows) {
    static_assert(kHalves == 1);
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
        for (int t = 0; t < 4 / kHalves; ++t) {
          const float2 sums =
              sums_of_groups<kGroupSteps>(&steps[held(8 * octet + 2 * t) * kGroupSteps]);
          const bool keep = t == 0 || t == lane_in_quad() % (4 / kHalves);
          own = {keep ? sums.x : own.x, keep ? sums.y : own.y};
        }
        if constexpr (kHalves == 2)
          own = from_lane(own, lane_index() | (lane_in_quad() < 2 ? 16 : 0));
        group_sums.set(octet, own);
      }
      scale_input<Chunk>(steps);
    }
  }

  // sum += chunk * rows, as a C fragment. With two halves, it comes in a quad's last two lanes,
  // and leaves in the first two.
  __device__ void multiply(float4& sum, const typename Chunk::Lane& lane) const {
    using Order = GroupOrder<Chunk>;
    constexpr int kInHalf = Order::kTurns / kHalves;
    const int own_quarter = kHalves == 2 && lane_in_quad() < 2 ? 2 : 0;
    float2 scales[kInHalf];
#pragma unroll
    for (int turn = 0; turn < Order::kTurns; ++turn) {
      const int group = Order::group(turn);
      float4 product{};
#pragma unroll
      for (int i = 0; i < Order::kSteps; ++i) {
        mma(product, lane.levels(group * Order::kSteps + i),
            steps[held(group) * Order::kSteps + i]);
      }
      if (turn < kInHalf) scales[turn] = Order::scale(lane, turn, own_quarter);
      if (turn == kInHalf) sum = from_lane(sum, lane_index() | 2);
      Order::add(sum, scales[turn % kInHalf], product);
    }
    if constexpr (Chunk::kScaled) group_sums.add_offsets(sum, lane);
  }
};

// The rows for RowColumns, as whole lines of 128 bytes. To load fragments would take four times the
// requests, which then hold up the weights.
template <class Chunk, int kHalves>
struct RowLines {
  static constexpr int kLineCols = Chunk::kCols < 64 ? Chunk::kCols : 64;
  static constexpr int kLines = Chunk::kCols / kLineCols / kHalves;
  static constexpr int kLineStride = kHalves == 2 ? kLineCols * Chunk::kOctets : kLineCols;

  // For column lane / 8 of B, and the one four on. The first line waits in the table instead.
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
      const Bfloat16* own =
          (kHalves == 2 ? rows(lane / 8) + (1 - i) * 4 * Chunk::kGroup : rows(4 * i + lane / 8)) +
          lane * 8 % kLineCols;
      async_copy_16(shared_address(place_of(lane, i)), own);
#pragma unroll
      for (int line = 1; line < kLines; ++line) {
        pieces[line][i] = *reinterpret_cast<const uint4*>(own + line * kLineStride);
      }
    }
  }

  __device__ auto columns() const {
    RowColumns<Chunk, Bfloat16, kHalves> x;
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
// counts, so a lane needs the scales of two groups in every eight, and the sum passes along a quad.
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

  // Only x and z have a row.
  __device__ void multiply(float4& sum, const typename Chunk::Lane& lane) const {
    float4 scales[Chunk::kOctets];
#pragma unroll
    for (int i = 0; i < Chunk::kOctets; ++i) scales[i] = lane.scales(i, lane_in_quad());
    float2 total{sum.x, sum.z};
#pragma unroll
    for (int t = 0; t < 4; ++t) {
#pragma unroll
      for (int i = 0; i < Chunk::kOctets; ++i) {
        const float4 even = product(lane, 8 * i + 2 * t);
        const float4 odd = product(lane, 8 * i + 2 * t + 1);
        total = {fmaf(scales[i].z, odd.y, fmaf(scales[i].x, even.x, total.x)),
                 fmaf(scales[i].w, odd.w, fmaf(scales[i].y, even.z, total.y))};
      }
      total = from_lane<4>(total, t);
    }
    sum = {total.x, 0, total.y, 0};
    group_sums.add_offsets(sum, lane);
  }
};

template <class Chunk, int kRows>
constexpr int kHalvesFor = kRows == 4 && Chunk::kScaled ? 2 : 1;

template <class Chunk, class Value, int kRows>
using Columns = std::conditional_t<kRows == 1 && Chunk::kScaled, GroupColumns<Chunk>,
                                   RowColumns<Chunk, Value, kHalvesFor<Chunk, kRows>>>;

// The same, on their way from global memory.
template <class Chunk, class Value, int kRows>
using Arriving =
    std::conditional_t<loads_lines(kRows, sizeof(Value) == 4),
                       RowLines<Chunk, kHalvesFor<Chunk, kRows>>, Columns<Chunk, Value, kRows>>;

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
