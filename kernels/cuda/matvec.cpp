#include "kernels/cuda/matvec.h"

#include <algorithm>
#include <bit>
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
    part.least_tiles = part.segment.n_tiles() / part.n_blocks;
    part.n_longer = part.segment.n_tiles() % part.n_blocks;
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

// Shared memory holds each warp's partial sums for `depth` tiles, and then the rings.
void divide_memory(const Gpu& gpu, std::span<SegmentPlan> parts, int at_once, MatvecPlan& plan) {
  const int n_rows = plan.input.n_rows;
  const int n_batches = batches_of(at_once, n_rows);
  const int depth_bytes = kStageWarps * n_batches * 8 * lanes_with_rows(at_once, n_rows) *
                          static_cast<int>(at_once == 1 ? sizeof(float2) : sizeof(float4));
  plan.shared_bytes = at_once <= 8 ? gpu.stage_shared : gpu.max_shared;
  const int most_tiles = block_tiles(std::ranges::max(parts, {}, block_tiles));
  const int n_fetching = plan.vector != nullptr ? std::min(most_tiles * n_batches, kStageWarps) : 0;
  const auto fetched_offset = [&](int depth) {
    return partials_offset(at_once, plan.input.x.float32) + depth * depth_bytes;
  };
  const auto rings_offset = [&](int depth) {
    return fetched_offset(depth) + n_fetching * MatvecPlan::kFetchedBytes;
  };
  const auto ring_bytes = [&](int depth) {
    return (plan.shared_bytes - rings_offset(depth)) / kStageWarps / 16 * 16;
  };

  int n_tiles = 0;  // of the busiest warp
  int chunk_bytes = 0;
  for (const SegmentPlan& part : parts) {
    n_tiles = std::max(n_tiles, ceil_div(block_tiles(part), kStageWarps / part.ways));
    chunk_bytes = std::max(chunk_bytes, part.chunk_bytes);
  }
  const auto fits = [&](int depth) {
    const int n_slots = ring_bytes(depth) / chunk_bytes;
    if (n_rows > at_once) return depth < std::min(n_slots, kMaxRingSlots);  // they hold a column
    const int least_in_rings = at_once == 1 ? plan.shared_bytes * 3 / 4 : plan.shared_bytes * 3 / 5;
    return n_slots * chunk_bytes * kStageWarps >= least_in_rings ||
           n_slots == ring_bytes(1) / chunk_bytes;
  };
  int most = 1;
  while (most < n_tiles && fits(most + 1)) ++most;
  // A round costs about as much as two chunks, so they are as few as can be, and even.
  const int depth = ceil_div(n_tiles, ceil_div(n_tiles, most));

  plan.fetched_offset = fetched_offset(depth);
  plan.rings_offset = rings_offset(depth);
  plan.ring_bytes = ring_bytes(depth);
  for (auto& part : parts) part.round_tiles = depth * kStageWarps / part.ways;
}

// Completes a plan whose input and epilogue are set.
void divide_work(const Gpu& gpu, const Matrix& matrix, int at_once, MatvecPlan& plan) {
  plan.inverse_cols = 1.0F / static_cast<float>(matrix.cols);
  for (auto& part : plan.segments) part.first_block = gpu.n_sms;
  const std::span parts(plan.segments, matrix.n_segments);
  for (int i = 0; i < matrix.n_segments; ++i) {
    parts[i].segment = matrix.segments[i];
    parts[i].chunk_bytes = chunk_shape(matrix.segments[i].layout).bytes;
  }
  share_blocks(parts, gpu.n_sms);
  for (auto& part : parts) {
    part.ways = choose_ways(part);
    part.way_bits = std::countr_zero<unsigned>(part.ways);
  }
  divide_memory(gpu, parts, at_once, plan);
}

void run(const Gpu& gpu, const Matrix& matrix, const MatvecPlan& whole) {
  const MatvecInput& input = whole.input;
  const int most_rows = input.x.float32 ? 8 : MatvecPlan::kMaxRows;
  for (int first = 0; first < input.n_rows; first += most_rows) {
    MatvecPlan plan = whole;
    plan.input = {from_row(input.x, first), std::min(most_rows, input.n_rows - first),
                  from_row(input.squares, first), input.eps};
    plan.out = from_row(whole.out, first);
    plan.activations = from_row(whole.activations, first);
    plan.squares = from_row(whole.squares, first);

    const auto launch = [&]<class Value, int kRows>() {
      divide_work(gpu, matrix, kRows, plan);
      launch_matvec<Value, kRows>(gpu, plan);
    };
    if (input.x.float32) {
      launch.operator()<float, 8>();
    } else if (plan.input.n_rows == 1) {
      launch.operator()<Bfloat16, 1>();
    } else if (plan.input.n_rows <= 8) {
      launch.operator()<Bfloat16, 8>();
    } else {
      launch.operator()<Bfloat16, 16>();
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
