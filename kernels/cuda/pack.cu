#include "kernels/cuda/chunks.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.h"

namespace llamarada::cuda {
namespace {

constexpr int kWarps = 4;

__device__ const std::byte* stored_row(const PackJob& job, int tile, int half) {
  const bool paired = job.second.data != nullptr;
  const StoredRows rows = paired && half == 1 ? job.second : job.first;
  const int row = (paired ? 8 * tile : kTileRows * tile + 8 * half) + quad_index();
  return row < rows.count ? rows.data + row * job.row_bytes : nullptr;
}

// A warp for each chunk.
__global__ void __launch_bounds__(kWarps * 32, 4) pack_chunks(const __grid_constant__ PackJob job) {
  const int n_chunks = job.segment.n_chunks;
  const int index = blockIdx.x * kWarps + warp_index();
  const int tile = index / n_chunks;
  if (tile >= job.n_tiles) return;

  visit_chunk(job.segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
    using Stored = typename Chunk::Stored;
    const ChunkSource<Stored> source{reinterpret_cast<const Stored*>(stored_row(job, tile, 0)),
                                     reinterpret_cast<const Stored*>(stored_row(job, tile, 1)),
                                     index % n_chunks * Chunk::kCols, job.cols};
    Chunk& chunk =
        reinterpret_cast<Chunk*>(job.segment.chunks)[int64_t{job.first_tile} * n_chunks + index];
    if constexpr (Chunk::kHasEscapes) {
      chunk.pack(source, {job.segment.overflow, job.overflow_capacity, job.overflow_count});
    } else {
      chunk.pack(source);
    }
  });
}

}  // namespace

ChunkShape chunk_shape(Layout layout) {
  ChunkShape shape;
  visit_chunk(layout, [&]<class Chunk>(std::type_identity<Chunk>) {
    static_assert(sizeof(Chunk) % 16 == 0, "bulk copies move multiples of 16 bytes");
    shape = {Chunk::kCols, sizeof(Chunk)};
  });
  return shape;
}

void pack(const Gpu& gpu, const PackJob& job) {
  const int n_blocks = ceil_div(job.n_tiles * job.segment.n_chunks, kWarps);
  launch<pack_chunks>(in_order(gpu), {dim3(n_blocks), kWarps * 32}, job);
}

}  // namespace llamarada::cuda
