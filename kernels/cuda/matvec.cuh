// The matvec kernel; matvec_plan.h says how it divides the work.
//
// Each warp streams its own chunks through its own ring, so warps meet only at the end of a round.
// The rings fill while the kernel before is still running.
#pragma once

#include "kernels/cuda/chunk_product.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_epilogue.cuh"
#include "kernels/cuda/matvec_plan.h"
#include "kernels/cuda/ring.cuh"

namespace llamarada::cuda {

// One warp's part of its block's work.
struct Share {
  int first_tile, end_tile;  // the block's
  int way, team, n_teams;

  __device__ explicit Share(const SegmentPlan& plan) {
    const int block = static_cast<int>(blockIdx.x) - plan.first_block;
    first_tile = block * plan.segment.n_tiles() / plan.n_blocks;
    end_tile = (block + 1) * plan.segment.n_tiles() / plan.n_blocks;
    way = warp_index() % plan.ways;
    team = warp_index() / plan.ways;
    n_teams = kStageWarps / plan.ways;
  }
};

// Visits a warp's chunks in the order in which multiply_round takes them, a ring's length ahead.
class Lookahead {
 public:
  __device__ Lookahead(const SegmentPlan& plan, const Share& share, int chunk_bytes)
      : plan_(plan),
        share_(share),
        ways_(plan.ways),
        chunk_bytes_(chunk_bytes),
        tile_step_(share.n_teams * plan.segment.n_chunks * chunk_bytes),
        round_tile_(share.first_tile) {
    start_round();
  }

  __device__ void push_next(Ring& ring) {
    if (tiles_left_ <= 0) return;
    ring.push(next_);
    next_ += tile_step_;
    tiles_left_ -= share_.n_teams;
    if (tiles_left_ > 0) return;
    chunks_left_ -= ways_;
    if (chunks_left_ > 0) {
      next_ = column_ += ways_ * chunk_bytes_;
      tiles_left_ = n_tiles_;
    } else {
      round_tile_ += plan_.round_tiles;
      start_round();
    }
  }

 private:
  __device__ void start_round() {
    const int tile = round_tile_ + share_.team;
    const int n_chunks = plan_.segment.n_chunks;
    tiles_left_ = n_tiles_ = min(round_tile_ + plan_.round_tiles, share_.end_tile) - tile;
    chunks_left_ = n_chunks - share_.way;
    next_ = column_ = plan_.segment.chunks + int64_t{tile * n_chunks + share_.way} * chunk_bytes_;
  }

  const SegmentPlan& plan_;
  const Share& share_;
  int ways_, chunk_bytes_, tile_step_;
  int round_tile_, n_tiles_, tiles_left_, chunks_left_;
  const std::byte* column_;  // the chunk of this warp's first tile
  const std::byte* next_;
};

template <class Chunk, class Value, int kRows>
__device__ inline void multiply_round(const MatvecInput& input, const SegmentPlan& plan,
                                      const Share& share, int n_tiles, const Partials& partials,
                                      Ring& ring, Lookahead& lookahead) {
  constexpr int kBatches = ceil_div(kRows, 8);
  if (share.team >= n_tiles) return;
  const int n_chunks = plan.segment.n_chunks;
  const int ways = plan.ways;
  // Spare columns of B repeat the last row.
  const auto rows_from = [&](int chunk) {
    return [&, chunk](int row) {
      const unsigned start = kRows == 1 ? 0 : min(row, input.n_rows - 1) * input.x.stride;
      return reinterpret_cast<const Value*>(input.x.data) + (start + chunk * Chunk::kCols);
    };
  };

  // One row takes so few registers that the next chunk's can be on their way.
  Columns<Chunk, Value, kRows> ahead;
  if constexpr (kRows == 1) ahead.load(rows_from(share.way));
#pragma unroll 1
  for (int chunk = share.way; chunk < n_chunks; chunk += ways) {
    Columns<Chunk, Value, kRows> x;
    if constexpr (kRows == 1) {
      x = ahead;
      ahead.load(rows_from(min(chunk + ways, n_chunks - 1)));
    } else {
      x.load(rows_from(chunk));
    }
    x.prepare();

#pragma unroll 1
    for (int tile = share.team; tile < n_tiles; tile += share.n_teams) {
      float4 sums[kBatches] = {};
      const typename Chunk::Lane lane(ring.front<Chunk>());
      x.multiply(sums, lane);
      if constexpr (Chunk::kHasEscapes) {
        add_escapes(sums, lane, plan.segment.overflow, rows_from(chunk));
      }
      ring.pop();
      __syncwarp();

      float4* own = partials.of_lane(tile, share.way);
#pragma unroll
      for (int i = 0; i < kBatches; ++i) {
        if (!partials.lane_has_rows(i)) continue;
        own[4 * i] = chunk == share.way ? sums[i] : sums[i] + own[4 * i];
      }
      lookahead.push_next(ring);
    }
  }
}

template <class Value, int kRows>
__global__ void __launch_bounds__(kStageThreads, kRows <= 8 ? kStagesOnSm : 1)
    matvec(const __grid_constant__ MatvecPlan plan) {
  release_next_kernel();
  const int block = static_cast<int>(blockIdx.x);
  const SegmentPlan& part = plan.segments[(block >= plan.segments[1].first_block ? 1 : 0) +
                                          (block >= plan.segments[2].first_block ? 1 : 0)];
  const Share share(part);

  std::byte* shared = shared_memory();
  Ring ring(shared + warp_index() * Ring::kBarrierBytes,
            shared + plan.rings_offset + warp_index() * plan.ring_bytes, plan.ring_bytes,
            part.chunk_bytes, evict_first_policy());
  ring.init();
  Lookahead lookahead(part, share, part.chunk_bytes);
#pragma unroll 1
  for (int slot = 0; slot < ring.n_slots(); ++slot) lookahead.push_next(ring);

  const Partials partials{part.ways, kRows == 1 ? 1 : ceil_div(plan.input.n_rows, 2)};
  Finisher<kRows == 1> finisher(plan, part, share.first_tile, share.end_tile);
  wait_for_previous_kernel();
  finisher.start();

  for (int tile = share.first_tile; tile < share.end_tile; tile += part.round_tiles) {
    const int n_tiles = min(part.round_tiles, share.end_tile - tile);
    visit_chunk(part.segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
      using Stored = typename Chunk::Stored;
      if constexpr (std::is_same_v<Value, Bfloat16> || std::is_same_v<Stored, float> ||
                    std::is_same_v<Stored, Bfloat16>) {
        multiply_round<Chunk, Value, kRows>(plan.input, part, share, n_tiles, partials, ring,
                                            lookahead);
      }
    });
    finisher.end_products(tile);
    __syncthreads();
    finisher.finish_round(partials, tile, n_tiles);
    __syncthreads();
  }
}

template <class Value, int kRows>
void launch_matvec(const Gpu& gpu, const MatvecPlan& plan) {
  launch<matvec<Value, kRows>>(gpu, {dim3(gpu.n_sms), kStageThreads, plan.shared_bytes}, plan);
}

}  // namespace llamarada::cuda
