// The end of the matvec for many rows: adds each tile's ways in order, and runs the epilogue.
//
// A block takes one batch of eight rows, and its warps take turns at tiles. It is small enough to
// wait beside a block of matvec_wide.cu.
#include <algorithm>

#include "kernels/cuda/matvec_epilogue.cuh"
#include "kernels/cuda/warpgroup.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kWarps = 4, kInFlight = 8;  // C fragments that a warp loads at once

LLAMARADA_SHARED int turns_of(const SegmentPlan& part) {
  return ceil_div(part.segment.n_tiles(), part.sums_each > 1 ? 1 : 4);
}

// Finishes kTiles tiles, whose sums come in up to kInFlight / kTiles parts.
template <int kTiles>
__device__ __forceinline__ void finish_tiles(const MatvecPlan& plan, const SegmentPlan& part,
                                             int first_tile) {
  constexpr int kSums = kInFlight / kTiles;
  const int first_row = 8 * static_cast<int>(blockIdx.y) + 2 * lane_in_quad();
  const auto output_of = [&](int i) {
    const int n_rows = first_tile + i < part.segment.n_tiles() ? plan.input.n_rows - first_row : 0;
    return Output{first_tile + i, quad_index(), first_row, n_rows};
  };
  float4 sums[kTiles][kSums] = {};
  float2 vectors[kTiles] = {};
  float2 residuals[kTiles][2] = {};
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    const Output output = output_of(i);
    if (output.n_rows <= 0) continue;
#pragma unroll
    for (int j = 0; j < kSums; ++j) {
      if (j >= part.sums_each) continue;
      sums[i][j] = plan.way_sums_of(part, output.tile, j)[32 * blockIdx.y + lane_index()];
    }
    vectors[i] = output.vector(plan, part.segment);
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const Output row = output.next_row(j);
      if (row.has_residual(plan)) residuals[i][j] = {row.residual(plan)[0], row.residual(plan)[8]};
    }
  }
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    float4 total = sums[i][0];
#pragma unroll
    for (int j = 1; j < kSums; ++j) total = total + sums[i][j];
    const Output output = output_of(i);
    finish(plan, part.segment, output, {total.x, total.z}, vectors[i], residuals[i][0]);
    finish(plan, part.segment, output.next_row(1), {total.y, total.w}, vectors[i], residuals[i][1]);
  }
}

__global__ void __maxnreg__(kRegistersBesideWide)
    finish_matvec(const __grid_constant__ MatvecPlan plan) {
  release_next_kernel();
  load_norms(plan);  // this kernel starts only once the wide one has waited for them
  __syncthreads();
  wait_for_previous_kernel();
  const int n_warps = kWarps * static_cast<int>(gridDim.x);
  int turn = kWarps * static_cast<int>(blockIdx.x) + warp_index();
#pragma unroll 1
  for (const SegmentPlan& part : plan.segments) {
    const int n_turns = turns_of(part);
#pragma unroll 1
    for (; turn < n_turns; turn += n_warps) {
      part.sums_each > 1 ? finish_tiles<1>(plan, part, turn)
                         : finish_tiles<4>(plan, part, 4 * turn);
    }
    turn -= n_turns;
  }
}

}  // namespace

void launch_matvec_finish(const Gpu& gpu, const MatvecPlan& plan) {
  const int n_batches = ceil_div(plan.input.n_rows, 8);
  int n_turns = 0;
  for (const SegmentPlan& part : plan.segments) n_turns += turns_of(part);
  constexpr int kBlocksOnSm = 4;
  const dim3 blocks(
      std::min(ceil_div(n_turns, kWarps), ceil_div(kBlocksOnSm * gpu.n_sms, n_batches)), n_batches);
  launch<finish_matvec>(gpu, {blocks, kWarps * 32, MatvecPlan::kTablesOffset}, plan);
}

}  // namespace llamarada::cuda
