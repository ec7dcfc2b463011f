// Causal attention for a chunk of a prompt.
//
// A block takes one head at a run of positions. Its warps share each stage of keys and values,
// which come through a ring, and never store a score.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/softmax_warpgroup.cuh"

#pragma nv_diag_suppress declared_but_not_referenced  // for other GPUs, a kernel is empty

namespace llamarada::cuda {
namespace {

// With kByFours, four warps multiply together, and wgmma reads a page of bfloat16 as it lies.
template <class CacheTile, bool kByFours>
struct Shape {
  using Tile = CacheTile;
  static constexpr int kWarpsTogether = kByFours ? 4 : 1, kWarps = kByFours ? 8 : 4;
  static constexpr int kStages = kByFours ? 4 : 2;
  static constexpr int kBlocksOnSm = kByFours && Tile::kDim > 64 ? 1 : 2;
  // Otherwise each fragment of the cache serves two tiles of queries, where the registers allow it.
  static constexpr int kQueryTiles = kByFours || Tile::kDim > 128 ? 1 : 2;
  static constexpr int kKeyTiles = kByFours || Tile::kDim <= 96 ? kTilesInPage : 2;
  static constexpr int kWarpQueries = 16 * kQueryTiles, kBlockQueries = kWarps * kWarpQueries;
  static constexpr int kStagePositions = kKeyTiles * kTilePositions;
  using Softmax = std::conditional_t<kByFours, WarpgroupSoftmax<Tile>,
                                     RunningSoftmax<Tile, kQueryTiles, kKeyTiles>>;
  using Piece = Tile[kKeyTiles];  // a stage's keys, or its values

  struct Shared {
    Piece pieces[2 * kStages];
    typename Softmax::Queries queries[kWarps][kQueryTiles];
    alignas(8) std::byte barriers[Ring::kBarrierBytes];
  };
};

// Rows past the chunk's end repeat its last.
template <class Tile>
__device__ void load_queries(QueryTile<Bfloat16, Tile::kDim>& tile, const Attention& attention,
                             int first_row, int head) {
  const auto pairs_of = [&](int row) {
    const Bfloat16* query = query_at<Tile>(attention, min(row, attention.n_rows - 1), head);
    return reinterpret_cast<const uint32_t*>(query) + lane_in_quad();
  };
  const uint32_t* upper = pairs_of(first_row + quad_index());
  const uint32_t* lower = pairs_of(first_row + quad_index() + 8);
#pragma unroll
  for (int step = 0; step < Tile::kDim / 16; ++step) {
    *reinterpret_cast<uint4*>(&tile.steps[step][lane_index()]) = {
        upper[8 * step], lower[8 * step], upper[8 * step + 4], lower[8 * step + 4]};
  }
}

// A zero weight does not hide a NaN, so the block clears the values past the chunk's end.
template <int kWarps, class Tile, int kCount>
__device__ void clear_from(Tile (&values)[kCount], int first) {
#pragma unroll 1
  for (int i = first + warp_index(); i < kCount * kTilePositions; i += kWarps) {
    values[i / kTilePositions].store(KvHalf::kValues, i % kTilePositions, {});
  }
  fence_before_bulk_copies();
  __syncthreads();
}

template <int kCount>
__device__ void write_out(const Attention& attention, const float4 (&sums)[kCount], float2 total,
                          int first_row, int head) {
  const int head_dim = attention.cache.head_dim;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + quad_index() + 8 * half;
    const float factor = __frcp_rn(half == 0 ? total.x : total.y);
    if (row >= attention.n_rows) continue;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int dim = 8 * i + 2 * lane_in_quad();
      if (dim >= head_dim) continue;
      store(attention.out, row, head * head_dim + dim,
            float2{factor * (half == 0 ? sums[i].x : sums[i].z),
                   factor * (half == 0 ? sums[i].y : sums[i].w)});
    }
  }
}

template <class S>
__device__ __forceinline__ void attend_block(const Attention& attention) {
  using Piece = typename S::Piece;
  auto& shared = *reinterpret_cast<typename S::Shared*>(shared_memory());
  const int warp = warp_index();
  const int head = blockIdx.x;
  const Row start = attention.rows[0];
  const int end_position = start.position + attention.n_rows;
  // Later queries see more, so their blocks go first.
  const int block_position = start.position + (gridDim.y - 1 - blockIdx.y) * S::kBlockQueries;
  const int first_stage = attention.first_visible(block_position) / S::kStagePositions;
  const int end_stage =
      ceil_div(min(block_position + S::kBlockQueries, end_position), S::kStagePositions);

  Ring ring(shared.barriers, reinterpret_cast<std::byte*>(shared.pieces), sizeof(shared.pieces),
            sizeof(Piece), evict_normal_policy());
  const auto page_at = [&](int stage) {
    return page_of(attention.cache, start.slot, min(stage, end_stage - 1) * S::kKeyTiles);
  };
  const auto push = [&, kv_head = head / attention.heads_in_group()](int stage, int32_t page) {
    if (warp != 0 || stage >= end_stage) return;
    const auto* keys =
        key_tile_in<typename S::Tile>(attention.cache, page, kv_head, stage * S::kKeyTiles);
    ring.push(keys, sizeof(Piece));
    ring.push(keys + kTilesInPage, sizeof(Piece));
  };
  if (warp == 0) ring.init();
  wait_for_previous_kernel();
#pragma unroll
  for (int i = 0; i < S::kStages; ++i) push(first_stage + i, page_at(first_stage + i));
  const int first_row = block_position - start.position + warp * S::kWarpQueries;
#pragma unroll
  for (int q = 0; q < S::kQueryTiles; ++q) {
    load_queries<typename S::Tile>(shared.queries[warp][q], attention, first_row + 16 * q, head);
  }
  __syncthreads();

  const auto span_of = [&](int query) {
    const int position = min(start.position + first_row + query, end_position - 1);
    return Span{attention.first_visible(position), position};
  };
  const int n_before = warp % S::kWarpsTogether * S::kWarpQueries;
  const Span earliest = span_of(-n_before);
  const Span latest = span_of(S::kWarpsTogether * S::kWarpQueries - 1 - n_before);
  typename S::Softmax softmax;
  for (int stage = first_stage; stage < end_stage; ++stage) {
    const int32_t later_page = page_at(stage + S::kStages);  // early, for its latency
    const int slot_is_free = 1 + ring.oldest_slot();
    const Piece& keys = ring.take<Piece>();
    Piece& values = ring.take<Piece>();
    const int first = stage * S::kStagePositions;
    const int last = first + S::kStagePositions - 1;
    if (last >= end_position) clear_from<S::kWarps>(values, end_position - first);
    if (last >= earliest.first && first <= latest.last) {
      softmax.score(shared.queries[warp], keys);
      if (first < latest.first || last > earliest.last) {
        // sm_120 has no registers to keep the spans from stage to stage.
        softmax.mask(first, [&](int query) {
          return span_of(kHasWarpgroups ? query : computed_now(query));
        });
      }
      softmax.weigh(attention.scale);
      softmax.accumulate(values);
    }
    release_slot(warp == 0, slot_is_free, S::kWarps * 32);
    push(stage + S::kStages, later_page);
  }
  softmax.finish();
#pragma unroll
  for (int q = 0; q < S::kQueryTiles; ++q) {
    write_out(attention, softmax.sums[q], softmax.total[q], first_row + 16 * q, head);
  }
}

template <class S>
__global__ void __launch_bounds__(S::kWarps * 32, S::kBlocksOnSm)
    attend_positions(const __grid_constant__ Attention attention) {
  release_next_kernel();
  if constexpr (kHasWarpgroups || S::kWarpsTogether == 1) attend_block<S>(attention);
}

template <class S>
void launch_positions(const Gpu& gpu, const Attention& attention) {
  const dim3 blocks(attention.n_heads, ceil_div(attention.n_rows, S::kBlockQueries));
  launch<attend_positions<S>>(gpu, {blocks, S::kWarps * 32, sizeof(typename S::Shared)}, attention);
}

}  // namespace

void attend_chunk(const Gpu& gpu, const Attention& attention) {
  visit_tile(attention.cache, [&]<class Tile>(std::type_identity<Tile>) {
    if constexpr (std::is_same_v<Tile, Bfloat16Tile<64>> ||
                  std::is_same_v<Tile, Bfloat16Tile<128>>) {
      if (gpu.warpgroups) return launch_positions<Shape<Tile, true>>(gpu, attention);
    }
    if constexpr (std::is_same_v<typename Tile::Query, float>) {
      attend_appended(gpu, attention);
    } else {
      launch_positions<Shape<Tile, false>>(gpu, attention);
    }
  });
}

}  // namespace llamarada::cuda
