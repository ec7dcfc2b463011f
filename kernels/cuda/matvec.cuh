// The matvec for batches of up to eight rows, side by side on the grid; see matvec_plan.h.
//
// A block takes a run of tiles, in rounds of a few. Its warps form teams, which take turns at
// tiles, and each warp of a team is one way. It streams its own chunks through its own ring, which
// fills while the kernel before is still running. Warps meet only at the end of a round.
#pragma once

#include "kernels/cuda/chunk_product.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_partials.cuh"
#include "kernels/cuda/matvec_plan.h"
#include "kernels/cuda/pacer.cuh"
#include "kernels/cuda/ring.cuh"

namespace llamarada::cuda {

// One warp's part of its block's work.
struct Share {
  int first_tile, end_tile;  // the block's
  int warp = warp_index(), way, team, n_teams;

  __device__ explicit Share(const SegmentPlan& plan) {
    const int block = static_cast<int>(blockIdx.y) - plan.first_block;
    first_tile = block * plan.least_tiles + min(block, plan.n_longer);
    end_tile = first_tile + plan.least_tiles + (block < plan.n_longer ? 1 : 0);
    way = warp & (plan.ways - 1);
    team = warp >> plan.way_bits;
    n_teams = kStageWarps >> plan.way_bits;
  }
};

// Visits a warp's chunks in the order in which multiply_round takes them, a ring's length ahead.
class Lookahead {
 public:
  __device__ Lookahead(const SegmentPlan& plan, const Share& share)
      : plan_(plan), share_(share), round_tile_(share.first_tile + share.team) {
    start_round();
  }

  __device__ bool has_next() const { return tiles_left_ > 0; }
  template <class Chunk = std::byte>
  __device__ const Chunk* next(unsigned chunk_bytes = sizeof(Chunk)) const {
    return reinterpret_cast<const Chunk*>(plan_.segment.chunks + uint64_t{next_} * chunk_bytes);
  }

  // Only a new round takes a branch, so the rest can hide among a chunk's products.
  __device__ void advance() {
    const bool ends_column = tiles_left_ <= share_.n_teams;
    const int n_chunks = plan_.segment.n_chunks;
    column_ += ends_column ? plan_.ways : 0;
    next_ = ends_column ? round_tile_ * n_chunks + column_ : next_ + share_.n_teams * n_chunks;
    tiles_left_ = ends_column ? n_tiles_ : tiles_left_ - share_.n_teams;
    if (column_ < n_chunks) return;
    round_tile_ += plan_.round_tiles;
    start_round();
  }

 private:
  __device__ void start_round() {
    tiles_left_ = n_tiles_ = min(plan_.round_tiles - share_.team, share_.end_tile - round_tile_);
    column_ = share_.way;
    next_ = round_tile_ * plan_.segment.n_chunks + column_;
  }

  const SegmentPlan& plan_;
  const Share& share_;
  int round_tile_, n_tiles_;  // the round's tiles, from this warp's first
  int column_, tiles_left_;
  unsigned next_;  // within the segment
};

// The rows of a column stay in registers while its chunks pass by.
template <class Chunk, class Value, int kRows>
__device__ inline void multiply_round(const MatvecPlan& plan, const SegmentPlan& part,
                                      const Share& share, int n_tiles,
                                      const Partials<kRows>& partials, Ring& ring,
                                      Lookahead& lookahead) {
  constexpr bool kLoadsAhead = kTermsOf<Value> == 1;  // where the registers allow it
  const int n_chunks = part.segment.n_chunks;
  const bool has_rows = lane_in_quad() < partials.n_lanes;
  const auto rows_at = [&](int chunk) {
    return StepRows<Value, kRows>{plan.input, batch_row<kRows>(), chunk * Chunk::kCols};
  };

  Arriving<Chunk, Value, kRows> ahead;
  if constexpr (kLoadsAhead) ahead.load(rows_at(share.way));
  find_norm(plan, batch_row<kRows>() + share.warp, shared_norms());  // while those arrive
#pragma unroll 1
  for (int chunk = share.way; chunk < n_chunks && share.team < n_tiles; chunk += part.ways) {
    if constexpr (!kLoadsAhead) ahead.load(rows_at(chunk));
    Columns<Chunk, Value, kRows> x;
    if constexpr (std::is_same_v<decltype(x), decltype(ahead)>) {
      x = ahead;
    } else {
      x = ahead.columns();
    }
    x.prepare();
    if (kLoadsAhead && chunk + part.ways < n_chunks) ahead.load(rows_at(chunk + part.ways));

#pragma unroll 1
    for (int tile = share.team; tile < n_tiles; tile += share.n_teams) {
      const typename Chunk::Lane lane(ring.front<Chunk>());
      auto& partial =
          partials.at(share.way, tile, quad_index(), lane_in_quad() % ceil_div(kRows, 2));
      float4 sums[1] = {};
      if ((kRows < 8 || has_rows) && chunk != share.way) sums[0] = partial.fragment();
      x.multiply(sums[0], lane);
      if constexpr (Chunk::kHasEscapes) {
        add_escapes(sums, lane, part.segment.overflow, rows_at(chunk));
      }
      if (kRows < 8) __syncwarp();  // other lanes have read it too
      if (has_rows) partial.set(sums[0]);
      ring.pop_and_push(lookahead.next<Chunk>(), lookahead.has_next());
      lookahead.advance();
    }
  }
}

// Fills the ring, and then L2, for as long as the kernel before runs.
__device__ inline void load_until_ready(const MatvecPlan& plan, const SegmentPlan& part,
                                        const Share& share, Ring& ring, Lookahead& lookahead) {
  std::byte* barrier = shared_memory() + MatvecPlan::kPacerOffset;
  Pacer::init(barrier);
  Pacer pacer(barrier, share.warp == kStageWarps - 1);
#pragma unroll 1
  for (int slot = 0; slot < ring.n_slots() && lookahead.has_next(); ++slot, lookahead.advance()) {
    if (slot > 0) pacer.pause(part.chunk_ns);
    ring.push(lookahead.next(part.chunk_bytes), part.chunk_bytes);
  }
  Lookahead further = lookahead;
#pragma unroll 1
  for (int i = 0; i < part.n_prefetched && further.has_next() && pacer.pause(part.chunk_ns); ++i) {
    if (lane_index() == 0) prefetch_to_l2(further.next(part.chunk_bytes), part.chunk_bytes);
    further.advance();
  }
  pacer.wait();
}

template <class Value, int kRows>
__global__ void __launch_bounds__(kStageThreads, kStagesOnSm)
    matvec(const __grid_constant__ MatvecPlan plan) {
  release_next_kernel();
  const SegmentPlan& part = part_of(plan.segments, static_cast<int>(blockIdx.y));
  const Share share(part);

  std::byte* shared = shared_memory();
  Ring ring(shared + share.warp * Ring::kBarrierBytes,
            shared + plan.rings_offset + share.warp * plan.ring_bytes, plan.ring_bytes,
            part.chunk_bytes, evict_first_policy());
  ring.init();
  const Partials<kRows> partials(part, plan.input.n_rows,
                                 partials_offset(kRows, sizeof(Value) == 4));
  const auto tiles_from = [&](int tile) { return min(part.round_tiles, share.end_tile - tile); };
  Finisher<kRows> finisher(plan, part, share.first_tile, tiles_from(share.first_tile));
  Lookahead lookahead(part, share);
  load_until_ready(plan, part, share, ring, lookahead);
  finisher.start();

  for (int tile = share.first_tile; tile < share.end_tile; tile += part.round_tiles) {
    const int n_tiles = tiles_from(tile);
    visit_chunk(part.segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
      using Stored = typename Chunk::Stored;
      if constexpr (std::is_same_v<Value, Bfloat16> || std::is_same_v<Stored, float> ||
                    std::is_same_v<Stored, Bfloat16>) {
        multiply_round<Chunk, Value, kRows>(plan, part, share, n_tiles, partials, ring, lookahead);
      }
    });
    if (tile + n_tiles == share.end_tile && lane_index() == 0) {
      const int64_t warp = blockIdx.y * kStageWarps + share.warp;
#pragma unroll
      for (const auto& [start, stride, bytes_each] : plan.later) {
        if (bytes_each > 0) prefetch_to_l2(start + warp * stride, bytes_each);
      }
    }
    wait_for_async_copies();  // a team without tiles has sent for rows too
    __syncthreads();
    finisher.finish_round(partials, tile, n_tiles);
    __syncthreads();
  }
}

template <class Value, int kRows>
void launch_matvec(const Gpu& gpu, const MatvecPlan& plan) {
  launch<matvec<Value, kRows>>(
      gpu, {dim3(ceil_div(plan.input.n_rows, 8), gpu.n_sms), kStageThreads, plan.shared_bytes},
      plan);
}

}  // namespace llamarada::cuda
