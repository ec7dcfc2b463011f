#include "kernels/cuda/matvec.h"

#include <algorithm>
#include <span>

#include "kernels/cuda/matvec_plan.h"

namespace llamarada::cuda {
namespace {

int block_tiles(const SegmentPlan& part) { return ceil_div(part.segment.n_tiles(), part.n_blocks); }

int64_t block_bytes(const SegmentPlan& part) {
  return int64_t{block_tiles(part)} * part.segment.n_chunks * part.chunk_bytes;
}

// Each block in turn goes to the segment whose blocks have the most to read.
void share_blocks(std::span<SegmentPlan> parts, int n_blocks) {
  for (auto& part : parts) part.n_blocks = 1;
  for (int given = static_cast<int>(parts.size()); given < n_blocks; ++given) {
    ++std::ranges::max_element(parts, {}, block_bytes)->n_blocks;
  }
  int first = 0;
  for (auto& part : parts) {
    part.first_block = first;
    first += part.n_blocks;
  }
}

// The split that leaves the busiest warp the fewest chunks, and then the fewest loads of columns.
int choose_ways(const SegmentPlan& part) {
  const auto busiest = [&](int ways) {
    return ceil_div(part.segment.n_chunks, ways) * ceil_div(block_tiles(part), kStageWarps / ways);
  };
  int best = 1;
  for (int ways = 2; ways <= std::min(kStageWarps, part.segment.n_chunks); ways *= 2) {
    if (busiest(ways) <= busiest(best)) best = ways;
  }
  return best;
}

// Completes a plan whose input and epilogue are set.
void divide_work(const Gpu& gpu, const Matrix& matrix, MatvecPlan& plan) {
  const int n_rows = plan.input.n_rows;
  // A warp's sums for one tile, and how many tiles' a round keeps. With one row, 7 tiles leave the
  // rings of an H100 room for 4 chunks of Q6_K.
  const int warp_bytes = 8 * ceil_div(n_rows, 2) * 4 * static_cast<int>(sizeof(float));
  plan.shared_bytes = n_rows <= 8 ? gpu.stage_shared : gpu.max_shared;
  const int depth =
      std::clamp(plan.shared_bytes / (n_rows <= 8 ? 6 : 3) / (kStageWarps * warp_bytes), 1, 7);
  plan.rings_offset = MatvecPlan::kPartialsOffset + depth * kStageWarps * warp_bytes;
  plan.ring_bytes = (plan.shared_bytes - plan.rings_offset) / kStageWarps / 16 * 16;
  plan.cols = matrix.cols;

  for (auto& part : plan.segments) part.first_block = gpu.n_sms;
  const std::span parts(plan.segments, matrix.n_segments);
  for (int i = 0; i < matrix.n_segments; ++i) {
    parts[i].segment = matrix.segments[i];
    parts[i].chunk_bytes = chunk_shape(matrix.segments[i].layout).bytes;
  }
  share_blocks(parts, gpu.n_sms);
  for (auto& part : parts) {
    part.ways = choose_ways(part);
    part.round_tiles = depth * kStageWarps / part.ways;
  }
}

void run(const Gpu& gpu, const Matrix& matrix, const MatvecPlan& whole) {
  const MatvecInput& input = whole.input;
  const int rows_at_once = input.x.float32 ? 8 : MatvecPlan::kMaxRows;
  for (int first = 0; first < input.n_rows; first += rows_at_once) {
    MatvecPlan plan = whole;
    plan.input = {from_row(input.x, first), std::min(rows_at_once, input.n_rows - first),
                  from_row(input.squares, first), input.eps};
    plan.out = from_row(whole.out, first);
    plan.activations = from_row(whole.activations, first);
    plan.squares = from_row(whole.squares, first);
    divide_work(gpu, matrix, plan);

    if (input.x.float32) {
      launch_matvec<float, 8>(gpu, plan);
    } else if (plan.input.n_rows == 1) {
      launch_matvec<Bfloat16, 1>(gpu, plan);
    } else if (plan.input.n_rows <= 8) {
      launch_matvec<Bfloat16, 8>(gpu, plan);
    } else {
      launch_matvec<Bfloat16, 16>(gpu, plan);
    }
  }
}

}  // namespace

void matvec_store(const Gpu& gpu, const Matrix& matrix, const MatvecInput& input, const float* bias,
                  const Floats& out) {
  run(gpu, matrix, {.input = input, .epilogue = Epilogue::kStore, .vector = bias, .out = out});
}

void matvec_gate(const Gpu& gpu, const Matrix& gate_up, const MatvecInput& input,
                 Activation activation, const Activations& hidden) {
  run(gpu, gate_up,
      {.input = input,
       .epilogue = Epilogue::kGate,
       .activations = hidden,
       .activation = activation});
}

void matvec_add(const Gpu& gpu, const Matrix& matrix, const MatvecInput& input,
                const Residual& residual) {
  run(gpu, matrix,
      {.input = input,
       .epilogue = Epilogue::kAdd,
       .vector = residual.norm,
       .out = residual.values,
       .activations = residual.weighted,
       .squares = residual.squares});
}

}  // namespace llamarada::cuda
