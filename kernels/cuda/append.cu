// Putting a chunk's keys and values in the cache, and readying its queries.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/heads.cuh"
#include "kernels/cuda/launch.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kWarps = 8;

// A block for each row, and a warp for each head in turn.
template <class Tile>
__global__ void __launch_bounds__(kWarps * 32)
    append_rows(const __grid_constant__ Attention attention, Bfloat16* queries) {
  constexpr int kDim = Tile::kDim;
  __shared__ HeadReader<kDim> reader;
  release_next_kernel();
  const int index = blockIdx.x;
  const Row row = attention.rows[index];
  reader.prepare(attention, row);
  __syncthreads();
  wait_for_previous_kernel();

  for (int i = warp_index(); i < 2 * attention.cache.n_kv_heads; i += kWarps) {
    const auto kind = static_cast<HeadKind>(1 + i % 2);
    key_tile<Tile>(attention.cache, row.slot, i / 2, row.position / kTilePositions)[i % 2].store(
        static_cast<KvHalf>(i % 2), row.position % kTilePositions,
        reader.read(attention, index, kind, i / 2));
  }
  if constexpr (std::is_same_v<typename Tile::Query, Bfloat16>) {
    for (int i = warp_index(); i < attention.n_heads; i += kWarps) {
      const Head<kDim> head = reader.read(attention, index, HeadKind::kQuery, i);
      Bfloat16* to = queries + (int64_t{index} * attention.n_heads + i) * kDim + lane_index();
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

void append_chunk(const Gpu& gpu, const Attention& attention, Bfloat16* queries) {
  visit_tile(attention.cache, [&]<class Tile>(std::type_identity<Tile>) {
    launch<append_rows<Tile>>(gpu, {dim3(attention.n_rows), kWarps * 32}, attention, queries);
  });
}

}  // namespace llamarada::cuda
