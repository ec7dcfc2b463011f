// The end of a round of matvec.cuh: the warps' partial sums meet in shared memory.
#pragma once

#include "kernels/cuda/matvec_epilogue.cuh"

namespace llamarada::cuda {

// The first of this block's rows.
template <int kRows>
__device__ inline int batch_row() {
  return kRows < 8 ? 0 : 8 * static_cast<int>(blockIdx.x);
}

// A lane's part of a C fragment: for each of its step's rows, the tile's rows g and g + 8.
template <int kCount>
struct alignas(8 * kCount) LaneSums {
  float2 of_row[kCount] = {};

  __device__ void add(int row, const float2& pair) {
    of_row[row] = {__fadd_rn(of_row[row].x, pair.x), __fadd_rn(of_row[row].y, pair.y)};
  }
  __device__ void set(const float4& c) {
    of_row[0] = {c.x, c.z};
    if constexpr (kCount == 2) of_row[1] = {c.y, c.w};
  }
  __device__ float4 fragment() const {
    const float2 second = kCount == 2 ? of_row[kCount - 1] : float2{};
    return {of_row[0].x, second.x, of_row[0].y, second.y};
  }
};

// LaneSums in shared memory: [way, tile, quad, lane with rows].
template <int kRows>
struct Partials {
  using Sums = LaneSums<kRows == 1 ? 1 : 2>;

  int offset, round_tiles, n_lanes;

  __device__ Partials(const SegmentPlan& part, int n_rows, int offset)
      : offset(offset), round_tiles(part.round_tiles), n_lanes(lanes_with_rows(kRows, n_rows)) {}

  __device__ Sums& at(int way, int tile, int quad, int lane) const {
    auto* all = reinterpret_cast<Sums*>(shared_memory() + offset);
    return all[((way * round_tiles + tile) * 8 + quad) * n_lanes + lane];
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
    const int n_turns = kRows == 1 ? ceil_div(n_tiles, 4) : n_tiles;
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
        finish(plan_, part_.segment, output.next_row(i), product.of_row[i], inputs.vector,
               inputs.residual[i]);
      }
    }
  }

 private:
  static constexpr int kRowsEach = kRows == 8 ? 2 : 1;  // of a lane
  using Sums = LaneSums<kRowsEach>;

  struct Fetched {
    float2 vector, residual[2];
  };
  static_assert(sizeof(Fetched) * 32 == MatvecPlan::kFetchedBytes);

  __device__ Output output_at(int turn, int round_tile, int n_tiles) const {
    const unsigned lane = fresh_lane_index();
    const int tile = round_tile + (kRows == 1 ? 4 * turn + lane % 4 : turn);
    const int row = kRows == 1 ? 0 : batch_row<kRows>() + lane % 4 * kRowsEach;
    const bool in_round = tile < round_tile + n_tiles;
    return {tile, static_cast<int>(lane / 4), row, in_round ? plan_.input.n_rows - row : 0};
  }

  // In shared memory, as the product takes the registers.
  __device__ Fetched& fetched() const {
    return reinterpret_cast<Fetched*>(shared_memory() + plan_.fetched_offset)[threadIdx.x];
  }

  __device__ void fetch_vector(const Output& output) const {
    if (plan_.vector == nullptr) return;
    output.for_each_col(part_.segment, fetched().vector,
                        [&](int col, float& to) { async_copy(to, plan_.vector[col]); });
  }

  __device__ void fetch_residual(const Output& output) const {
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      if (!output.next_row(i).has_residual(plan_)) return;
      const float* upper = output.next_row(i).residual(plan_);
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
      const auto& first = partials.at(way, output.tile - round_tile, output.quad, 0);
      if (way < part_.ways)
        part = reinterpret_cast<const Sums*>(&first)[output.row % 8 / kRowsEach];
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) sums.add(i, part.of_row[i]);
    }
    return sums;
  }

  const MatvecPlan& plan_;
  const SegmentPlan& part_;
  int first_tile_;
  Output first_output_;
};

}  // namespace llamarada::cuda
