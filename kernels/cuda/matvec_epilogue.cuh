// The end of a matvec's round: adding the warps' partial sums, and the fused work after them.
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_plan.h"
#include "kernels/cuda/rows.cuh"

namespace llamarada::cuda {

__device__ inline float* shared_norms() {
  return reinterpret_cast<float*>(shared_memory() + MatvecPlan::kNormsOffset);
}

// Puts the rows' 1 / rms in shared memory, if they have yet to be divided by it. Each warp takes
// kEach rows.
template <int kEach>
__device__ inline void share_norms(const MatvecPlan& plan, int warp) {
  const MatvecInput& input = plan.input;
  if (input.squares.data == nullptr || warp >= input.n_rows) return;
  float sums[kEach] = {};
#pragma unroll 1
  for (int first = 0; first < input.squares.stride; first += kColumnPadding) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const float* row = input.squares.row(min(warp + i * kStageWarps, input.n_rows - 1));
      const float4 a = reinterpret_cast<const float4*>(row + first)[lane_index()];
      const float4 b = reinterpret_cast<const float4*>(row + first)[lane_index() + 32];
      sums[i] += ((a.x + a.y) + (a.z + a.w)) + ((b.x + b.y) + (b.z + b.w));
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const float mean_square = fmaf(lanes_sum(sums[i]), plan.inverse_cols, input.eps);
    if (lane_index() == 0) shared_norms()[warp + i * kStageWarps] = rsqrtf(mean_square);
  }
}

// A lane's part of a C fragment: for each of its step's rows, the tile's rows g and g + 8.
template <int kCount>
struct alignas(8 * kCount) LaneSums {
  float2 of_row[kCount] = {};

  __device__ void add(int row, const float2& pair) {
    of_row[row] = {__fadd_rn(of_row[row].x, pair.x), __fadd_rn(of_row[row].y, pair.y)};
  }
  __device__ void add(const float4& fragment) {
    add(0, {fragment.x, fragment.z});
    if constexpr (kCount == 2) add(1, {fragment.y, fragment.w});
  }
};

// LaneSums in shared memory: [way, tile, batch of eight rows, quad, lane with rows].
template <int kRows>
struct Partials {
  static constexpr int kRowsEach = kRows == 1 ? 1 : 2;
  using Sums = LaneSums<kRowsEach>;

  int offset, round_tiles, n_batches, n_lanes;

  __device__ Partials(const SegmentPlan& part, int n_rows, int offset)
      : offset(offset),
        round_tiles(part.round_tiles),
        n_batches(batches_of(kRows, n_rows)),
        n_lanes(lanes_with_rows(kRows, n_rows)) {}

  __device__ Sums& at(int way, int tile, int batch, int quad, int lane) const {
    auto* all = reinterpret_cast<Sums*>(shared_memory() + offset);
    return all[(((way * round_tiles + tile) * n_batches + batch) * 8 + quad) * n_lanes + lane];
  }
};

// Warps take turns, each at a tile's C fragment; with one row, at those of four tiles. What a warp
// needs from global memory for its first turn is fetched ahead of the product.
template <int kRows>
class Finisher {
 public:
  // Before the kernel before has ended. The tiles are those of the first round.
  __device__ Finisher(const MatvecPlan& plan, const SegmentPlan& part, int first_tile, int n_tiles)
      : plan_(plan),
        part_(part),
        first_tile_(first_tile),
        first_output_(output_at(warp_index(), first_tile, n_tiles)) {
    fetch_vector(first_output_);
  }

  // After it has ended.
  __device__ void start() const { fetch_residual(first_output_); }

  __device__ void finish_round(const Partials<kRows>& partials, int round_tile, int n_tiles) const {
    const int n_turns = kRows == 1 ? ceil_div(n_tiles, 4) : n_tiles * partials.n_batches;
#pragma unroll 1
    for (int turn = warp_index(); turn < n_turns; turn += kStageWarps) {
      const Output output = output_at(turn, round_tile, n_tiles);
      if (round_tile != first_tile_ || turn >= kStageWarps) {
        fetch_vector(output);
        fetch_residual(output);
      }
      const Sums product = total(partials, output, round_tile);
      Fetched inputs{};
      if (plan_.vector != nullptr) {
        wait_for_async_copies();
        inputs = fetched();
      }
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
        finish(output.next_row(i), product.of_row[i], inputs.vector, inputs.residual[i]);
      }
    }
  }

 private:
  using Sums = typename Partials<kRows>::Sums;
  static constexpr int kRowsEach = Partials<kRows>::kRowsEach;

  struct Fetched {
    float2 vector, residual[2];
  };
  static_assert(sizeof(Fetched) * 32 == MatvecPlan::kFetchedBytes);

  struct Output {
    int tile, quad, row;
    int n_rows;  // of the step, from `row` on; none outside the round

    __device__ Output next_row(int i) const { return {tile, quad, row + i, n_rows - i}; }
  };

  __device__ Output output_at(int turn, int round_tile, int n_tiles) const {
    const int n_batches = batches_of(kRows, plan_.input.n_rows);
    const unsigned lane = fresh_lane_index();
    const int tile = round_tile + (kRows == 1 ? 4 * turn + lane % 4 : turn / n_batches);
    const int row = kRows == 1 ? 0 : turn % n_batches * 8 + lane % 4 * 2;
    const bool in_round = tile < round_tile + n_tiles;
    return {tile, static_cast<int>(lane / 4), row, in_round ? plan_.input.n_rows - row : 0};
  }

  // Calls `visit(col, value)` for the tile's rows g and g + 8, where the matrix has them.
  template <class Visit>
  __device__ void for_each_col(const Output& output, float2& pair, const Visit& visit) const {
    const int upper = output.tile * kTileRows + output.quad;
    const Segment& segment = part_.segment;
    if (output.n_rows > 0 && upper < segment.n_rows) visit(segment.first_row + upper, pair.x);
    if (output.n_rows > 0 && upper + 8 < segment.n_rows)
      visit(segment.first_row + upper + 8, pair.y);
  }

  // In shared memory, as the product takes the registers.
  __device__ Fetched& fetched() const {
    return reinterpret_cast<Fetched*>(shared_memory() + plan_.fetched_offset)[threadIdx.x];
  }

  __device__ void fetch_vector(const Output& output) const {
    if (plan_.vector == nullptr) return;
    for_each_col(output, fetched().vector,
                 [&](int col, float& to) { async_copy(to, plan_.vector[col]); });
  }

  // Its rows are padded with zeros.
  __device__ void fetch_residual(const Output& output) const {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      if (plan_.epilogue != Epilogue::kAdd || i >= output.n_rows) return;
      const float* upper = plan_.out.row(output.row + i) + output.tile * kTileRows + output.quad;
      async_copy(fetched().residual[i].x, upper[0]);
      async_copy(fetched().residual[i].y, upper[8]);
    }
  }

  __device__ Sums total(const Partials<kRows>& partials, const Output& output,
                        int round_tile) const {
    Sums sums;
    if (output.n_rows <= 0) return sums;
#pragma unroll
    for (int way = 0; way < kStageWarps; ++way) {
      Sums part;
      if (way < part_.ways)
        part = partials.at(way, output.tile - round_tile, output.row / 8, output.quad,
                           output.row % 8 / 2);
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) sums.add(i, part.of_row[i]);
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      const float factor = plan_.input.squares.data != nullptr ? shared_norms()[output.row + i] : 1;
      sums.of_row[i] = {__fmul_rn(sums.of_row[i].x, factor), __fmul_rn(sums.of_row[i].y, factor)};
    }
    return sums;
  }

  // The whole warp calls this.
  __device__ void finish(const Output& output, float2 product, float2 vector,
                         float2 residual) const {
    const int row = output.row;
    if (plan_.epilogue == Epilogue::kGate) {
      if (output.n_rows <= 0) return;
      return store(plan_.activations, row, 8 * output.tile + output.quad,
                   activate(plan_.activation, product.x) * product.y);
    }
    const float2 added = plan_.epilogue == Epilogue::kAdd ? residual : vector;
    float2 sum{product.x + added.x, product.y + added.y};
    for_each_col(output, sum, [&](int col, float value) { plan_.out.row(row)[col] = value; });
    if (plan_.epilogue != Epilogue::kAdd) return;

    float2 weighted{sum.x * vector.x, sum.y * vector.y};
    for_each_col(output, weighted,
                 [&](int col, float value) { store(plan_.activations, row, col, value); });
    const float squares = quads_sum(fmaf(sum.x, sum.x, __fmul_rn(sum.y, sum.y)));
    if (output.n_rows > 0 && output.quad == 0) plan_.squares.row(row)[output.tile] = squares;
  }

  const MatvecPlan& plan_;
  const SegmentPlan& part_;
  int first_tile_;
  Output first_output_;
};

}  // namespace llamarada::cuda
