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

// Shared memory holds each warp's partial sums for `depth` tiles, and then the rings.
void divide_memory(const Gpu& gpu, std::span<SegmentPlan> parts, int at_once, MatvecPlan& plan) {
  const int depth_bytes = kStageWarps * 8 * lanes_with_rows(at_once, plan.input.n_rows) *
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

// Shared memory holds the tables, and then the rings. The rest is for the kernels beside this one.
void divide_wide_memory(const Gpu& gpu, std::span<const SegmentPlan> parts, int n_rows,
                        MatvecPlan& plan) {
  plan.shared_bytes = gpu.max_shared - 4096;
  const int stage_bytes =
      staged_bytes(staged_rows(n_rows), largest(parts, &SegmentPlan::chunk_cols));
  const int n_stages = std::clamp(plan.shared_bytes * 2 / 5 / stage_bytes, 3, 6);
  plan.rings_offset = stages_offset(staged_rows(n_rows)) + n_stages * stage_bytes;
  plan.ring_bytes = ring_bytes_after(plan.rings_offset, plan.shared_bytes);
}

void launch_wide(const Gpu& gpu, const WayScratch& scratch, std::span<SegmentPlan> parts,
                 MatvecPlan& plan) {
  divide_wide_memory(gpu, parts, plan.input.n_rows, plan);
  // The wait for a residual would hold up the products.
  plan.wide_finishes =
      plan.epilogue != Epilogue::kAdd && largest(parts, &SegmentPlan::sums_each) == 1;
  int most_chunks = 0;
  for (std::byte* next = scratch.staged.get(); SegmentPlan& part : parts) {
    part.staged = next;
    next += part.segment.n_chunks * staged_bytes(staged_rows(plan.input.n_rows), part.chunk_cols);
    most_chunks = std::max(most_chunks, part.segment.n_chunks);
  }
  launch_matvec_stage(gpu, plan, static_cast<int>(parts.size()), most_chunks);
  launch_wide_matvec(gpu, plan);
  if (!plan.wide_finishes) launch_matvec_finish(gpu, plan);
}

// What is sent for early, to keep memory busy between kernels. With attention's share, these take
// about half of L2: more would push out what is still to be read. The fractions are measured.
void plan_early_loads(const Gpu& gpu, const Matrix& matrix, std::span<SegmentPlan> parts,
                      MatvecPlan& plan) {
  const int n_warps = gpu.n_sms * kStageWarps;
  // The gate's matvec waits longest, through attention and the small matvec after it. One that is
  // smaller than L2 has enough already, and would only slow those two.
  const int64_t beyond_l2 = std::max<int64_t>(matrix.bytes() - gpu.l2_bytes, 0);
  const int64_t own_bytes =
      plan.epilogue == Epilogue::kGate ? std::min<int64_t>(beyond_l2, gpu.l2_bytes / 6) : 0;
  for (SegmentPlan& part : parts) {
    part.chunk_ns = gpu.ns_for_each_warp(part.chunk_bytes);
    part.n_prefetched = static_cast<int>(own_bytes / n_warps / part.chunk_bytes);
  }
  const auto pieces_of = [&](const Matrix& other, int bytes, bool at_ends) {
    const Segment& segment = other.segments[0];
    const int stride = static_cast<int>(segment.bytes() / n_warps / 16 * 16);
    const int each = std::min(stride, bytes / n_warps / 16 * 16);
    return MatvecPlan::Pieces{segment.chunks + (at_ends ? stride - each : 0), stride, each};
  };
  // After the gate, memory would idle until the next matvec has used some of its full rings, which
  // hold its first chunks. The next but one has no rings yet.
  const int tenth = gpu.l2_bytes / 10;
  plan.later[0] = pieces_of(*matrix.next, plan.epilogue == Epilogue::kGate ? tenth : 0, true);
  plan.later[1] =
      pieces_of(*matrix.next->next, plan.epilogue == Epilogue::kAdd ? tenth : tenth * 3 / 5, false);
}

// Blocks share a band where that ends sooner, though each way's sums then take a trip to memory.
void place_sums(std::span<SegmentPlan> parts) {
  for (int first = 0; SegmentPlan& part : parts) {
    const int n_bands = part.segment.n_bands();
    const int n_chunks = part.segment.n_chunks;
    const int shared =
        ceil_div(n_bands * part.ways, part.n_blocks) * (2 * ceil_div(n_chunks, part.ways) + 1);
    part.sums_each = n_bands < part.n_blocks && shared < 2 * n_chunks ? part.ways : 1;
    part.first_sum = first;
    first += part.segment.n_tiles() * part.sums_each;
  }
}

// In one launch: as many as leave each ring two slots.
int most_rows(const Gpu& gpu, std::span<const SegmentPlan> parts, MatvecPlan plan) {
  if (plan.input.x.float32) return MatvecPlan::kMaxRows;
  int n_rows = most_wide_rows(gpu.warpgroups);
  for (; n_rows > 8; n_rows /= 2) {
    divide_wide_memory(gpu, parts, n_rows, plan);
    if (plan.ring_bytes >= 2 * largest(parts, &SegmentPlan::chunk_bytes)) break;
  }
  return n_rows;
}

// Gives the plan's segments, with all that does not depend on the rows.
std::span<SegmentPlan> divide_matrix(const Gpu& gpu, const Matrix& matrix, MatvecPlan& plan) {
  plan.inverse_cols = 1.0F / static_cast<float>(matrix.cols);
  const std::span parts = list_parts(matrix, gpu.n_sms, plan.segments);
  share_blocks(parts, gpu.n_sms, block_bytes);
  for (auto& part : parts) {
    part.least_tiles = part.segment.n_tiles() / part.n_blocks;
    part.n_longer = part.segment.n_tiles() % part.n_blocks;
    part.ways = choose_ways(part);
    part.way_bits = std::countr_zero<unsigned>(part.ways);
  }
  place_sums(parts);
  plan_early_loads(gpu, matrix, parts, plan);
  return parts;
}

// `whole` has the input and the epilogue.
void run(const Gpu& gpu, const WayScratch& scratch, const Matrix& matrix, const MatvecPlan& whole) {
  MatvecPlan plan = whole;
  plan.norms = scratch.norms.get();
  plan.way_sums = scratch.sums.get();
  const std::span parts = divide_matrix(gpu, matrix, plan);
  const MatvecInput& input = whole.input;
  const int at_most = most_rows(gpu, parts, plan);
  // Where an SM holds two blocks, a second batch finds its weights in L2, and fills the gaps
  // between the first one's instructions. Unquantised weights gain more from the wide kernel's
  // rings.
  const bool is_quantised = parts[0].chunk_cols == kScaledCols;
  const int most_narrow = gpu.stage_shared < gpu.max_shared && is_quantised ? 16 : 8;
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
    } else if (n_rows <= 4) {
      launch.operator()<Bfloat16, 4>();
    } else if (n_rows <= most_narrow) {
      launch.operator()<Bfloat16, 8>();
    } else {
      launch_wide(gpu, scratch, parts, plan);
    }
  }
}

}  // namespace

// Chunks of 32 columns are staged least densely. Segments whose ways come apart have fewer bands
// than blocks.
WayScratch::WayScratch(const Gpu& gpu, int most_rows, int most_cols)
    : staged(device_array<std::byte>(Matrix::kMaxSegments * padded_stride(most_cols) / 32 *
                                     staged_bytes(MatvecPlan::kMaxRows, 32))),
      norms(gpu.zeros<float>(MatvecPlan::kMaxRows)),
      sums(device_array<float4>((int64_t{gpu.n_sms} * kBandTiles * kStageWarps +
                                 most_rows / kTileRows + Matrix::kMaxSegments) *
                                (MatvecPlan::kMaxRows / 8 * 32))) {}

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
