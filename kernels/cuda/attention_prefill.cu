// Causal attention for a chunk of a prompt.
//
// A block takes one head at a run of positions. Its warps share each stage of keys and values, two
// stages deep in a ring, and never store a score.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/softmax.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kWarps = 4, kStages = 2;

template <class Tile>
struct Shape {
  // Each fragment of the cache serves two tiles of queries, where the registers allow it.
  static constexpr int kQueryTiles = Tile::kDim > 128 ? 1 : 2;
  static constexpr int kKeyTiles = Tile::kDim > 96 ? 2 : 4;
  static constexpr int kWarpQueries = 16 * kQueryTiles, kBlockQueries = kWarps * kWarpQueries;
  static constexpr int kStagePositions = kKeyTiles * kTilePositions;
  using Softmax = RunningSoftmax<Tile, kQueryTiles, kKeyTiles>;
  using Stage = Tile[2 * kKeyTiles];

  struct Shared {
    Stage stages[kStages];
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

template <class Tile>
__global__ void __launch_bounds__(kWarps * 32, 2)
    attend_positions(const __grid_constant__ Attention attention) {
  using S = Shape<Tile>;
  auto& shared = *reinterpret_cast<typename S::Shared*>(shared_memory());
  release_next_kernel();
  const int warp = warp_index();
  const int head = blockIdx.x;
  const Row start = attention.rows[0];
  const int end_position = start.position + attention.n_rows;
  // Later queries see more, so their blocks go first.
  const int block_position = start.position + (gridDim.y - 1 - blockIdx.y) * S::kBlockQueries;
  const int warp_position = block_position + warp * S::kWarpQueries;
  const int first_stage = attention.first_visible(block_position) / S::kStagePositions;
  const int end_stage =
      ceil_div(min(block_position + S::kBlockQueries, end_position), S::kStagePositions);

  Ring ring(shared.barriers, reinterpret_cast<std::byte*>(shared.stages), sizeof(shared.stages),
            sizeof(typename S::Stage), evict_normal_policy());
  const int kv_head = head / attention.heads_in_group();
  const auto push = [&](int stage) {
    if (warp != 0 || stage >= end_stage) return;
    ring.push(reinterpret_cast<const typename S::Stage*>(
        key_tile<Tile>(attention.cache, start.slot, kv_head, stage * S::kKeyTiles)));
  };
  if (warp == 0) ring.init();
  wait_for_previous_kernel();
  for (int i = 0; i < kStages; ++i) push(first_stage + i);
#pragma unroll
  for (int q = 0; q < S::kQueryTiles; ++q) {
    load_queries<Tile>(shared.queries[warp][q], attention, warp_position - start.position + 16 * q,
                       head);
  }
  __syncthreads();

  const auto span_of = [&](int query) {
    const int position = min(warp_position + query, end_position - 1);
    return Span{attention.first_visible(position), position};
  };
  const Span earliest = span_of(0);
  const Span latest = span_of(S::kWarpQueries - 1);
  typename S::Softmax softmax;
  for (int stage = first_stage; stage < end_stage; ++stage) {
    const Tile* tiles = ring.front<typename S::Stage>();
    const int first = stage * S::kStagePositions;
    const int last = first + S::kStagePositions - 1;
    if (first >= latest.first && last <= earliest.last) {
      softmax.score(shared.queries[warp], tiles);
      softmax.weigh(attention.scale);
      softmax.template accumulate<false>(tiles + 1, 0);
    } else if (last >= earliest.first && first <= latest.last) {
      softmax.score(shared.queries[warp], tiles);
      softmax.mask(first, span_of);
      softmax.weigh(attention.scale);
      softmax.template accumulate<true>(tiles + 1, end_position - first);
    }
    ring.pop();
    __syncthreads();
    push(stage + kStages);
  }
  softmax.finish();
#pragma unroll
  for (int q = 0; q < S::kQueryTiles; ++q) {
    write_out(attention, softmax.sums[q], softmax.total[q], warp_position - start.position + 16 * q,
              head);
  }
}

}  // namespace

void attend_chunk(const Gpu& gpu, const Attention& attention) {
  visit_tile(attention.cache, [&]<class Tile>(std::type_identity<Tile>) {
    if constexpr (std::is_same_v<typename Tile::Query, float>) {
      attend_appended(gpu, attention);
    } else {
      using S = Shape<Tile>;
      const dim3 blocks(attention.n_heads, ceil_div(attention.n_rows, S::kBlockQueries));
      launch<attend_positions<Tile>>(gpu, {blocks, kWarps * 32, sizeof(typename S::Shared)},
                                     attention);
    }
  });
}

}  // namespace llamarada::cuda
