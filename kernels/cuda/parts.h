// What the plans of the matvec and of the fused GEMM share: each block works within one segment.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/runtime.h"

namespace llamarada::cuda {

// A segment, and the blocks that take it.
struct Part {
  Segment segment;
  int chunk_cols = 0, chunk_bytes = 0;
  int first_block = 0, n_blocks = 0;
};

// Fills in a part for each segment, and returns those.
template <class P>
std::span<P> list_parts(const Matrix& matrix, int n_blocks, P (&parts)[Matrix::kMaxSegments]) {
  for (P& part : parts) part.first_block = n_blocks;
  for (int i = 0; i < matrix.n_segments; ++i) {
    const ChunkShape shape = chunk_shape(matrix.segments[i].layout);
    static_cast<Part&>(parts[i]) = {matrix.segments[i], shape.cols, shape.bytes};
  }
  return {parts, static_cast<size_t>(matrix.n_segments)};
}

// Each block in turn goes to the part whose blocks have the most `work_each(part)`.
template <class P, class WorkEach>
void share_blocks(std::span<P> parts, int n_blocks, const WorkEach& work_each) {
  for (P& part : parts) part.n_blocks = 1;
  for (int given = static_cast<int>(parts.size()); given < n_blocks; ++given) {
    ++std::ranges::max_element(parts, {}, work_each)->n_blocks;
  }
  for (int first = 0; P& part : parts) {
    part.first_block = first;
    first += part.n_blocks;
  }
}

template <class P>
LLAMARADA_SHARED const P& part_of(const P (&parts)[Matrix::kMaxSegments], int block) {
  return parts[(block >= parts[1].first_block ? 1 : 0) + (block >= parts[2].first_block ? 1 : 0)];
}

// Of each warp, when the rings take the rest of a block's shared memory.
inline int ring_bytes_after(int offset, int shared_bytes) {
  return (shared_bytes - offset) / kStageWarps / 16 * 16;
}

}  // namespace llamarada::cuda
