// The end of a matvec's round: adding the warps' partial sums, and the fused work after them.
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_plan.h"
#include "kernels/cuda/rows.cuh"

namespace llamarada::cuda {

// C fragments in shared memory, without the lanes that have no rows: [tile, way, quad, row pair].
struct Partials {
  int ways, n_pairs;

  __device__ float4* at(int tile, int way, int quad, int pair) const {
    return reinterpret_cast<float4*>(shared_memory() + MatvecPlan::kPartialsOffset) +
           ((tile * ways + way) * 8 + quad) * n_pairs + pair;
  }

  // Batch i, of eight rows, is at [4 * i].
  __device__ float4* of_lane(int tile, int way) const {
    return at(tile, way, quad_index(), lane_in_quad());
  }
  __device__ bool lane_has_rows(int batch) const { return 4 * batch + lane_in_quad() < n_pairs; }

  __device__ float total(int tile, int tile_row, int row) const {
    const int element = tile_row / 8 * 2 + row % 2;
    float sum = 0;
#pragma unroll
    for (int way = 0; way < kStageWarps; ++way) {
      if (way < ways)
        sum += reinterpret_cast<float*>(at(tile, way, tile_row % 8, row / 2))[element];
    }
    return sum;
  }
};

// Sixteen threads finish a tile for one row. With kLoadsEarly, what a thread needs from global
// memory for its first output is loaded ahead of the product, so that no latency follows it.
template <bool kLoadsEarly>
class Finisher {
 public:
  // Before the kernel before has ended.
  __device__ Finisher(const MatvecPlan& plan, const SegmentPlan& part, int first_tile, int end_tile)
      : plan_(plan), segment_(part.segment), first_tile_(first_tile) {
    early_ = output_at(threadIdx.x, first_tile);
    if (early_.tile >= end_tile) early_.tile = segment_.n_tiles();
    early_vector_ = load_vector(early_);
  }

  // After it has ended.
  __device__ void start() {
    if (!kLoadsEarly) return share_norms();
    early_residual_ = load_residual(early_);
    if (has_norm() && warp_index() < plan_.input.n_rows) {
      early_squares_ = load_squares(warp_index(), 0);
    }
  }

  // Before the barrier that ends a round's products.
  __device__ void end_products(int round_tile) const {
    if (kLoadsEarly && round_tile == first_tile_) share_norms();
  }

  __device__ void finish_round(const Partials& partials, int round_tile, int n_tiles) const {
    const int count = n_tiles * plan_.input.n_rows * kTileRows;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += kStageThreads) {
      const bool is_early = kLoadsEarly && round_tile == first_tile_ && i < kStageThreads;
      const Output output = is_early ? early_ : output_at(i, round_tile);
      float product = partials.total(output.tile - round_tile, tile_row(), output.row);
      if (has_norm()) product *= norms()[output.row];
      finish(output, product, is_early ? early_vector_ : load_vector(output),
             is_early ? early_residual_ : load_residual(output));
    }
  }

 private:
  struct Output {
    int tile, row;
  };
  struct Squares {
    float4 a, b;
  };

  __device__ static int tile_row() { return static_cast<int>(threadIdx.x % kTileRows); }
  __device__ static float* norms() {
    return reinterpret_cast<float*>(shared_memory() + MatvecPlan::kNormsOffset);
  }
  __device__ bool has_norm() const { return plan_.input.squares.data != nullptr; }

  __device__ Output output_at(unsigned index, int round_tile) const {
    const unsigned n_rows = plan_.input.n_rows;
    return {round_tile + static_cast<int>(index / kTileRows / n_rows),
            static_cast<int>(index / kTileRows % n_rows)};
  }
  __device__ bool is_real(const Output& output) const {
    return output.tile * kTileRows + tile_row() < segment_.n_rows;
  }
  __device__ int col_of(const Output& output) const {
    return segment_.first_row + output.tile * kTileRows + tile_row();
  }

  __device__ float load_vector(const Output& output) const {
    return plan_.vector != nullptr && is_real(output) ? plan_.vector[col_of(output)] : 0;
  }
  __device__ float load_residual(const Output& output) const {
    const bool wanted = plan_.epilogue == Epilogue::kAdd && is_real(output);
    return wanted ? plan_.out.row(output.row)[col_of(output)] : 0;
  }
  __device__ Squares load_squares(int row, int first) const {
    const auto* fours = reinterpret_cast<const float4*>(plan_.input.squares.row(row) + first);
    return {fours[lane_index()], fours[lane_index() + 32]};
  }

  // Puts each row's 1 / rms in shared memory.
  __device__ void share_norms() const {
    if (!has_norm()) return;
    const int warp = warp_index();
#pragma unroll 1
    for (int row = warp; row < plan_.input.n_rows; row += kStageWarps) {
      float sum = 0;
#pragma unroll 1
      for (int first = 0; first < plan_.input.squares.stride; first += kColumnPadding) {
        const Squares s =
            kLoadsEarly && row == warp && first == 0 ? early_squares_ : load_squares(row, first);
        sum += ((s.a.x + s.a.y) + (s.a.z + s.a.w)) + ((s.b.x + s.b.y) + (s.b.z + s.b.w));
      }
      sum = lanes_sum(sum);
      if (lane_index() == 0) norms()[row] = rsqrtf(__fdividef(sum, plan_.cols) + plan_.input.eps);
    }
  }

  __device__ void finish(const Output& output, float product, float vector, float residual) const {
    const uint32_t tile_lanes = 0xffffU << (threadIdx.x & 16);
    if (plan_.epilogue == Epilogue::kGate) {
      const float up = __shfl_xor_sync(tile_lanes, product, 8);
      if (tile_row() >= 8) return;
      store(plan_.activations, output.row, 8 * output.tile + tile_row(),
            activate(plan_.activation, product) * up);
    } else if (plan_.epilogue == Epilogue::kAdd) {
      residual += product;
      if (is_real(output)) {
        plan_.out.row(output.row)[col_of(output)] = residual;
        store(plan_.activations, output.row, col_of(output), residual * vector);
      }
      const float squares = lanes_sum<kTileRows>(__fmul_rn(residual, residual), tile_lanes);
      if (tile_row() == 0) plan_.squares.row(output.row)[output.tile] = squares;
    } else if (is_real(output)) {
      plan_.out.row(output.row)[col_of(output)] = product + vector;
    }
  }

  const MatvecPlan& plan_;
  const Segment& segment_;
  int first_tile_;
  Output early_;
  float early_vector_, early_residual_;
  Squares early_squares_{};
};

}  // namespace llamarada::cuda
