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

int largest(std::span<const SegmentPlan> parts, int SegmentPlan::* size) {
  return std::ranges::max(parts, {}, size).*size;
}

int ring_bytes_after(int offset, int shared_bytes) {
  return (shared_bytes - offset) / kStageWarps / 16 * 16;
}

// Shared memory holds each warp's partial sums for `depth` tiles, and then the rings.
void divide_memory(const Gpu& gpu, std::span<SegmentPlan> parts, int at_once, MatvecPlan& plan) {
  const int depth_bytes = kStageWarps * 8 * lanes_with_rows(plan.input.n_rows) *
                          static_cast<int>(at_once == 1 ? sizeof(float2) : sizeof(float4));
  plan.shared_bytes = gpu.stage_shared;
  const int most_tiles = block_tiles(std::ranges::max(parts, {}, block_tiles));
  const int n_fetching = plan.vector != nullptr ? std::min(most_tiles, kStageWarps) : 0;
  const auto fetched_offset = [&](int depth) {
    return partials_offset(at_once, plan.input.x.float32) + depth * depth_bytes;
  };
  const auto rings_offset = [&](int depth) {
    return fetched_offset(depth) + n_fetching * MatvecPlan::kFetchedBytes;
  };
  const auto ring_bytes = [&](int depth) {
    return ring_bytes_after(rings_offset(depth), plan.shared_bytes);
  };

  int n_tiles = 0;  // of the busiest warp
  for (const SegmentPlan& part : parts) {
    n_tiles = std::max(n_tiles, ceil_div(block_tiles(part), kStageWarps / part.ways));
  }
  const int chunk_bytes = largest(parts, &SegmentPlan::chunk_bytes);
  const auto fits = [&](int depth) {
    const int n_slots = ring_bytes(depth) / chunk_bytes;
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

// Shared memory holds the staged rows, and then the rings.
void divide_wide_memory(const Gpu& gpu, std::span<const SegmentPlan> parts, int n_rows,
                        MatvecPlan& plan) {
  const int pitch = staged_pitch(largest(parts, &SegmentPlan::chunk_cols));
  plan.shared_bytes = gpu.max_shared;
  plan.rings_offset = MatvecPlan::kTablesOffset + kStages * round_up(n_rows, kRowsAtOnce) * pitch;
  plan.ring_bytes = ring_bytes_after(plan.rings_offset, plan.shared_bytes);
}

// In one launch: as many as leave each ring two slots.
int most_rows(const Gpu& gpu, std::span<const SegmentPlan> parts, MatvecPlan plan) {
  if (plan.input.x.float32) return 8;
  int n_rows = MatvecPlan::kMaxRows;
  for (; n_rows > kRowsAtOnce; n_rows -= kRowsAtOnce) {
    divide_wide_memory(gpu, parts, n_rows, plan);
    if (plan.ring_bytes >= 2 * largest(parts, &SegmentPlan::chunk_bytes)) break;
  }
  return n_rows;
}

// Gives the plan's segments, with all that does not depend on the rows.
std::span<SegmentPlan> divide_matrix(const Gpu& gpu, const Matrix& matrix, MatvecPlan& plan) {
  plan.inverse_cols = 1.0F / static_cast<float>(matrix.cols);
  for (auto& part : plan.segments) part.first_block = gpu.n_sms;
  const std::span parts(plan.segments, matrix.n_segments);
  for (int i = 0; i < matrix.n_segments; ++i) {
    const ChunkShape shape = chunk_shape(matrix.segments[i].layout);
    parts[i] = {matrix.segments[i], shape.cols, shape.bytes};
  }
  share_blocks(parts, gpu.n_sms);
  for (auto& part : parts) {
    part.ways = choose_ways(part);
    part.way_bits = std::countr_zero<unsigned>(part.ways);
  }
  return parts;
}

// `whole` has the input and the epilogue.
void run(const Gpu& gpu, const WayScratch& scratch, const Matrix& matrix, const MatvecPlan& whole) {
  MatvecPlan plan = whole;
  plan.way_sums = scratch.sums.get();
  plan.arrivals = scratch.arrivals.get();
  const std::span parts = divide_matrix(gpu, matrix, plan);
  const MatvecInput& input = whole.input;
  const int at_most = most_rows(gpu, parts, plan);
  for (int first = 0; first < input.n_rows; first += at_most) {
    const int n_rows = std::min(at_most, input.n_rows - first);
    plan.input = {from_row(input.x, first), n_rows, from_row(input.squares, first), input.eps};
    plan.out = from_row(whole.out, first);
    plan.activations = from_row(whole.activations, first);
    plan.squares = from_row(whole.squares, first);

    const auto launch = [&]<class Value, int kRows>() {
      divide_memory(gpu, parts, kRows, plan);
      launch_matvec<Value, kRows>(gpu, plan);
    };
    if (input.x.float32) {
      launch.operator()<float, 8>();
    } else if (n_rows == 1) {
      launch.operator()<Bfloat16, 1>();
    } else if (n_rows <= 8) {
      launch.operator()<Bfloat16, 8>();
    } else {
      divide_wide_memory(gpu, parts, n_rows, plan);
      launch_wide_matvec(gpu, plan);
    }
  }
}

}  // namespace

WayScratch::WayScratch(const Gpu& gpu)
    : sums(device_array<float4>(int64_t{gpu.n_sms} * kStageWarps * kStageThreads *
                                (MatvecPlan::kMaxRows / 8))),
      arrivals(gpu.zeros<unsigned>(gpu.n_sms)) {}

void matvec_store(const Gpu& gpu, const WayScratch& scratch, const Matrix& matrix,
                  const MatvecInput& input, const float* bias, const Floats& out) {
  run(gpu, scratch, matrix,
      {.input = input, .epilogue = Epilogue::kStore, .vector = bias, .out = out});
}

void matvec_gate(const Gpu& gpu, const WayScratch& scratch, const Matrix& gate_up,
                 const MatvecInput& input, Activation activation, const Activations& hidden) {
  run(gpu, scratch, gate_up,
      {.input = input,
       .epilogue = Epilogue::kGate,
       .activations = hidden,
       .activation = activation});
}

void matvec_add(const Gpu& gpu, const WayScratch& scratch, const Matrix& matrix,
                const MatvecInput& input, const Residual& residual) {
  run(gpu, scratch, matrix,
      {.input = input,
       .epilogue = Epilogue::kAdd,
       .vector = residual.norm,
       .out = residual.values,
       .activations = residual.weighted,
       .squares = residual.squares});
}

}  // namespace llamarada::cuda
