#include "kernels/cuda/expand.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/norm.h"

namespace llamarada::cuda {
namespace {

// A block for each row, which it keeps in shared memory between passes.
struct SharedRow {
  int n_fours;

  __device__ explicit SharedRow(const Norm& norm) : n_fours(norm.residual.stride / 4) {}

  static int bytes(const Norm& norm) { return 128 + norm.residual.stride * 4; }
  __device__ static float* scratch() { return reinterpret_cast<float*>(shared_memory()); }
  __device__ static float4* fours() { return reinterpret_cast<float4*>(shared_memory() + 128); }

  // Sets four values at a time to `value(i)`, and returns the row's 1 / rms.
  template <class Value>
  __device__ float fill(const Norm& norm, const Value& value) const {
    float squares = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < n_fours; i += kStageThreads) {
      const float4 v = fours()[i] = value(i);
      squares += (v.x * v.x + v.y * v.y) + (v.z * v.z + v.w * v.w);
    }
    squares =
        block_reduce<kStageThreads>(squares, [](float a, float b) { return a + b; }, scratch());
    return rsqrtf(squares / static_cast<float>(norm.dim) + norm.eps);
  }

  __device__ float4 weighted(int i, float factor, const float* weights) const {
    const float4 v = fours()[i];
    const float4 w = reinterpret_cast<const float4*>(weights)[i];
    return {v.x * factor * w.x, v.y * factor * w.y, v.z * factor * w.z, v.w * factor * w.w};
  }

  __device__ void write(const Norm& norm, float inverse_rms, bool with_residual) const {
#pragma unroll 4
    for (int i = threadIdx.x; i < n_fours; i += kStageThreads) {
      store(norm.normed, blockIdx.x, 4 * i, weighted(i, inverse_rms, norm.weights));
      if (with_residual) reinterpret_cast<float4*>(norm.residual.row(blockIdx.x))[i] = fours()[i];
    }
  }

  __device__ void prefetch(const float* weights) const {
    if (threadIdx.x == 0) prefetch_to_l2(weights, n_fours * 16);
  }
};

__global__ void __launch_bounds__(kStageThreads, kStagesOnSm)
    embed_rows(const __grid_constant__ Segment table, const Row* rows, float scale,
               const __grid_constant__ Norm norm) {
  // No early release: this kernel's few loads would queue behind all of the next one's weights.
  const SharedRow row(norm);
  row.prefetch(norm.weights);
  // A draft model may lack the padding ids of the model that it serves.
  const Token token = min(rows[blockIdx.x].token, table.n_rows - 1);
  for (int i = threadIdx.x; i < row.n_fours; i += kStageThreads) SharedRow::fours()[i] = {};
  __syncthreads();

  const Activations shared{reinterpret_cast<std::byte*>(SharedRow::fours()), 0, true};
  for (int chunk = warp_index(); chunk < table.n_chunks; chunk += kStageWarps) {
    expand_chunk(table, token / kTileRows, chunk, [&](int tile_row, int col, const auto& weights) {
      if (tile_row == token % kTileRows) store(shared, 0, col, weights);
    });
  }
  __syncthreads();

  const float inverse_rms = row.fill(norm, [&](int i) {
    const float4 v = SharedRow::fours()[i];
    return float4{v.x * scale, v.y * scale, v.z * scale, v.w * scale};
  });
  row.write(norm, inverse_rms, true);
}

__global__ void __launch_bounds__(kStageThreads, 4)
    norm_rows(const Floats branch, const float* post_weights, const __grid_constant__ Norm norm) {
  release_next_kernel();
  const SharedRow row(norm);
  const bool adds = branch.data != nullptr;
  if (blockIdx.x == 0) {
    row.prefetch(norm.weights);
    if (adds) row.prefetch(post_weights);
  }
  wait_for_previous_kernel();
  if (blockIdx.x >= norm.n_rows) return;

  const auto* residual = reinterpret_cast<const float4*>(norm.residual.row(blockIdx.x));
  float inverse_rms = 0;
  if (adds) {
    const auto* fours = reinterpret_cast<const float4*>(branch.row(blockIdx.x));
    const float factor = row.fill(norm, [&](int i) { return fours[i]; });
    inverse_rms = row.fill(norm, [&](int i) {
      const float4 r = residual[i];
      const float4 b = row.weighted(i, factor, post_weights);
      return float4{r.x + b.x, r.y + b.y, r.z + b.z, r.w + b.w};
    });
  } else {
    inverse_rms = row.fill(norm, [&](int i) { return residual[i]; });
  }
  row.write(norm, inverse_rms, adds);
}

Grid block_for_each_row(const Norm& norm) {
  return {dim3(norm.n_rows), kStageThreads, SharedRow::bytes(norm)};
}

}  // namespace

void embed_and_norm(const Gpu& gpu, const Matrix& table, const Row* rows, float scale,
                    const Norm& norm) {
  launch<embed_rows>(in_order(gpu), block_for_each_row(norm), table.segments[0], rows, scale, norm);
}

void add_and_norm(const Gpu& gpu, const Floats& branch, const float* post_weights,
                  const Norm& norm) {
  const Grid grid = norm.n_rows <= gpu.n_sms ? stage_grid(gpu) : block_for_each_row(norm);
  launch<norm_rows>(gpu, grid, branch, post_weights, norm);
}

}  // namespace llamarada::cuda
