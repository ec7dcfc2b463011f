#include <algorithm>

#include "kernels/cuda/expand.cuh"
#include "kernels/cuda/expand.h"
#include "kernels/cuda/launch.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kRowPadding = 8;  // values; it spreads a tile's rows over the banks

// A warp for each chunk, of `cols` columns. The segment's rows [first, end) go to the rows of `out`
// from 0, by way of shared memory, since a fragment would fill only a quarter of each line.
__global__ void __launch_bounds__(kWarps * 32, 4)
    expand_rows(const __grid_constant__ Segment segment, int cols, int first, int end,
                const __grid_constant__ Activations out) {
  release_next_kernel();
  wait_for_previous_kernel();
  const int warp = warp_index();
  const int index = blockIdx.x * kWarps + warp;
  const int tile = first / kTileRows + index / segment.n_chunks;
  const int top = tile * kTileRows;
  if (top >= end) return;

  const int chunk = index % segment.n_chunks;
  Activations staged{shared_memory(), cols + kRowPadding, out.float32};
  staged.data = staged.row(warp * kTileRows);
  expand_chunk(segment, tile, chunk, [&](int row, int col, const auto& weights) {
    store(staged, row, col - chunk * cols, weights);
  });
  __syncwarp();

  const int row_bytes = cols * out.value_bytes();
  for (int at = 16 * lane_index(); at < row_bytes; at += 16 * 32) {
#pragma unroll 4
    for (int row = max(first, top); row < min(end, top + kTileRows); ++row) {
      *reinterpret_cast<uint4*>(out.row(row - first) + chunk * row_bytes + at) =
          *reinterpret_cast<const uint4*>(staged.row(row - top) + at);
    }
  }
}

__global__ void copy_to_rows(const float* values, int cols, const Activations out) {
  for (int col = threadIdx.x; col < cols; col += blockDim.x) {
    store(out, blockIdx.x, col, values[col]);
  }
}

}  // namespace

void repeat_row(const Gpu& gpu, const float* values, int cols, int n_rows, const Activations& out) {
  launch<copy_to_rows>(in_order(gpu), {dim3(n_rows), 256}, values, cols, out);
}

void expand(const Gpu& gpu, const Matrix& matrix, int first_row, int n_rows,
            const Activations& out) {
  for (int i = 0; i < matrix.n_segments; ++i) {
    const Segment& segment = matrix.segments[i];
    const int first = std::max(first_row - segment.first_row, 0);
    const int end = std::min(first_row + n_rows - segment.first_row, segment.n_rows);
    if (first >= end) continue;
    const int n_tiles = ceil_div(end, kTileRows) - first / kTileRows;
    const int cols = chunk_shape(segment.layout).cols;
    const Grid grid{dim3(ceil_div(n_tiles * segment.n_chunks, kWarps)), kWarps * 32,
                    kWarps * kTileRows * (cols + kRowPadding) * out.value_bytes()};
    launch<expand_rows>(gpu, grid, segment, cols, first, end,
                        from_row(out, segment.first_row + first - first_row));
  }
}

}  // namespace llamarada::cuda
