#include <algorithm>

#include "kernels/cuda/expand.cuh"
#include "kernels/cuda/expand.h"
#include "kernels/cuda/launch.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kWarps = 8;

// A warp for each chunk. The segment's rows [first, end) go to the rows of `out` from 0.
__global__ void __launch_bounds__(kWarps * 32, 2)
    expand_rows(const __grid_constant__ Segment segment, int first, int end,
                const __grid_constant__ Activations out) {
  release_next_kernel();
  wait_for_previous_kernel();
  const int index = blockIdx.x * kWarps + warp_index();
  const int tile = first / kTileRows + index / segment.n_chunks;
  const int top = tile * kTileRows;
  if (top >= end) return;
  expand_chunk(segment, tile, index % segment.n_chunks, first - top, end - top, top - first, out);
}

__global__ void copy_to_rows(const float* values, int cols, const Activations out) {
  for (int col = threadIdx.x; col < cols; col += blockDim.x) {
    store(out, blockIdx.x, col, values[col]);
  }
}

}  // namespace

void repeat_row(const Gpu& gpu, const float* values, int cols, int n_rows, const Activations& out) {
  launch<copy_to_rows>(in_order(gpu), {dim3(n_rows), kWarps * 32}, values, cols, out);
}

void expand(const Gpu& gpu, const Matrix& matrix, int first_row, int n_rows,
            const Activations& out) {
  for (int i = 0; i < matrix.n_segments; ++i) {
    const Segment& segment = matrix.segments[i];
    const int first = std::max(first_row - segment.first_row, 0);
    const int end = std::min(first_row + n_rows - segment.first_row, segment.n_rows);
    if (first >= end) continue;
    const int n_tiles = ceil_div(end, kTileRows) - first / kTileRows;
    launch<expand_rows>(gpu, {dim3(ceil_div(n_tiles * segment.n_chunks, kWarps)), kWarps * 32},
                        segment, first, end, from_row(out, segment.first_row + first - first_row));
  }
}

}  // namespace llamarada::cuda
