// Putting a chunk's keys and values in the cache, and readying its queries.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/heads.cuh"
#include "kernels/cuda/launch.cuh"

namespace llamarada::cuda {
namespace {

// One or more blocks for each row, and a warp for each head in turn.
template <class Tile>
__global__ void __launch_bounds__(kStageThreads, Tile::kDim > 128 ? 2 : 4)
    append_rows(const __grid_constant__ Attention attention) {
  constexpr int kDim = Tile::kDim;
  release_next_kernel();
  const int index = blockIdx.x % attention.n_rows;
  const int part = blockIdx.x / attention.n_rows;
  const int n_parts = gridDim.x / attention.n_rows;
  const Row row = attention.rows[index];
  const HeadReader<kDim> reader(attention, index);
  const auto read = [&](HeadKind kind, int head) {
    return reader.norm_and_turn(kind, reader.load(kind, head));
  };
  wait_for_previous_kernel();
  if (part == n_parts) return;

  const int n_halves = 2 * attention.cache.n_kv_heads;
  for (int i = part * kStageWarps + warp_index(); i < n_halves + attention.n_heads;
       i += n_parts * kStageWarps) {
    if (i < n_halves) {
      Tile* keys = key_tile<Tile>(attention.cache, row.slot, i / 2, row.position / kTilePositions);
      keys[i % 2 * kTilesInPage].store(static_cast<KvHalf>(i % 2), row.position % kTilePositions,
                                       read(static_cast<HeadKind>(1 + i % 2), i / 2));
    } else {
      const Head<kDim> head = read(HeadKind::kQuery, i - n_halves);
      auto* to = query_at<Tile>(attention, index, i - n_halves) + lane_index();
#pragma unroll
      for (int j = 0; j < kDim / 32; ++j) assign(to[32 * j], head.values[j]);
    }
  }
}

}  // namespace

int64_t KvCache::page_bytes() const {
  int64_t bytes = 0;
  visit_tile(*this, [&]<class Tile>(std::type_identity<Tile>) {
    bytes = sizeof(Tile) * 2 * kTilesInPage * n_kv_heads;
  });
  return bytes;
}

void append(const Gpu& gpu, const Attention& attention) {
  visit_tile(attention.cache, [&]<class Tile>(std::type_identity<Tile>) {
    const Grid rows{dim3(attention.n_rows), kStageThreads};
    launch<append_rows<Tile>>(gpu, attention.n_rows <= gpu.n_sms ? stage_grid(gpu) : rows,
                              attention);
  });
}

}  // namespace llamarada::cuda
