// The work that is fused after a matvec's product: the norm's division, and an Epilogue.
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_plan.h"
#include "kernels/cuda/rows.cuh"

namespace llamarada::cuda {

__device__ inline float* shared_norms() {
  return reinterpret_cast<float*>(shared_memory() + MatvecPlan::kNormsOffset);
}

// A warp puts a row's 1 / rms in `norms`, if the row has yet to be divided by it.
__device__ inline void find_norm(const MatvecPlan& plan, int row, float* norms) {
  const MatvecInput& input = plan.input;
  if (input.squares.data == nullptr || row >= input.n_rows) return;
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < input.squares.stride; first += kColumnPadding) {
    const auto* fours = reinterpret_cast<const float4*>(input.squares.row(row) + first);
    const float4 a = fours[lane_index()];
    const float4 b = fours[lane_index() + 32];
    sum += ((a.x + a.y) + (a.z + a.w)) + ((b.x + b.y) + (b.z + b.w));
  }
  const float mean_square = fmaf(lanes_sum(sum), plan.inverse_cols, input.eps);
  if (lane_index() == 0) norms[row] = rsqrtf(mean_square);
}

// With many rows, matvec_stage.cu has found them. A barrier follows.
__device__ inline void load_norms(const MatvecPlan& plan) {
  if (threadIdx.x < MatvecPlan::kMaxRows) shared_norms()[threadIdx.x] = plan.norms[threadIdx.x];
}

// A lane's outputs for one of the step's rows: those of a tile's rows g and g + 8.
struct Output {
  int tile, quad, row;
  int n_rows;  // of the step, from `row` on; none if the lane has no output

  __device__ Output next_row(int i) const { return {tile, quad, row + i, n_rows - i}; }

  // Calls `visit(col, value)` for each of the two that the matrix has.
  template <class Visit>
  __device__ void for_each_col(const Segment& segment, float2& pair, const Visit& visit) const {
    const int upper = tile * kTileRows + quad;
    if (n_rows > 0 && upper < segment.n_rows) visit(segment.first_row + upper, pair.x);
    if (n_rows > 0 && upper + 8 < segment.n_rows) visit(segment.first_row + upper + 8, pair.y);
  }

  __device__ float2 vector(const MatvecPlan& plan, const Segment& segment) const {
    float2 pair{};
    if (plan.vector == nullptr) return pair;
    for_each_col(segment, pair, [&](int col, float& to) { to = plan.vector[col]; });
    return pair;
  }

  __device__ bool has_residual(const MatvecPlan& plan) const {
    return plan.epilogue == Epilogue::kAdd && n_rows > 0;
  }

  // The first of the two. The residual's rows are padded with zeros.
  __device__ const float* residual(const MatvecPlan& plan) const {
    return plan.out.row(row) + tile * kTileRows + quad;
  }
};

// The whole warp calls this, once the rows' norms are in shared memory.
__device__ inline void finish(const MatvecPlan& plan, const Segment& segment, const Output& output,
                              float2 product, float2 vector, float2 residual) {
  const int row = output.row;
  if (plan.input.squares.data != nullptr && output.n_rows > 0) {
    const float factor = shared_norms()[row];
    product = {__fmul_rn(product.x, factor), __fmul_rn(product.y, factor)};
  }
  if (plan.epilogue == Epilogue::kGate) {
    if (output.n_rows <= 0) return;
    return store(plan.activations, row, 8 * output.tile + output.quad,
                 activate(plan.activation, product.x) * product.y);
  }
  const float2 added = plan.epilogue == Epilogue::kAdd ? residual : vector;
  float2 sum{product.x + added.x, product.y + added.y};
  output.for_each_col(segment, sum, [&](int col, float value) { plan.out.row(row)[col] = value; });
  if (plan.epilogue != Epilogue::kAdd) return;

  float2 weighted{sum.x * vector.x, sum.y * vector.y};
  output.for_each_col(segment, weighted,
                      [&](int col, float value) { store(plan.activations, row, col, value); });
  const float squares = quads_sum(fmaf(sum.x, sum.x, __fmul_rn(sum.y, sum.y)));
  if (output.n_rows > 0 && output.quad == 0) plan.squares.row(row)[output.tile] = squares;
}

}  // namespace llamarada::cuda
