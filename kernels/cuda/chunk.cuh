// What all chunk types share.
//
// A chunk covers kCols columns of a tile, in steps of 16. Each step is an A fragment.
//
// A chunk type has:
//
//   kCols, kGroup      columns, and columns that share a scale; an octet is eight groups
//   Stored             what a file's row is an array of
//   pack(source)       fills the chunk; a warp calls it
//   Lane(chunk)        a lane's registers, with
//     levels(step)     its weights, up to scale, kInputScale and offset
//     scales(octet, t) if kScaled: of rows g and g + 8 in the octet's group 2t, then in 2t + 1
//     offsets(octet)   if kScaled: what the octet's groups add to their weights, as an A
//                      fragment with group i in columns i and i + 8,
//     offset_scale()   up to this factor
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/matrix.h"

namespace llamarada::cuda {

struct ChunkTraits {
  static constexpr bool kScaled = false, kHasEscapes = false;
  static constexpr int kOctets = 1;
  static constexpr float kInputScale = 1;
};

// Where a lane's `pair`-th pair of weights lies in the chunk; a step has four.
__device__ inline int row_of_pair(int pair) { return quad_index() + 8 * (pair % 2); }
__device__ inline int col_of_pair(int pair) { return 8 * (pair / 2) + 2 * lane_in_quad(); }

// The file's weights for a lane's part of a chunk.
template <class Stored>
struct ChunkSource {
  const Stored* upper;  // row g, or null past the last row
  const Stored* lower;  // row g + 8
  int first_col, cols;  // of the chunk; of the matrix

  static constexpr int kWeightsEach = [] {
    if constexpr (IsBlock<Stored>) return Stored::kSize;
    return 1;
  }();

  // The value or block at a column of the chunk; null in the padding.
  __device__ const Stored* at(int half, int col) const {
    const Stored* row = half == 0 ? upper : lower;
    col += first_col;
    return row != nullptr && col < cols ? row + col / kWeightsEach : nullptr;
  }

  __device__ Stored value(int half, int col) const {
    const Stored* found = at(half, col);
    return found != nullptr ? *found : Stored{};
  }
};

// kCount words for each lane, interleaved so that a warp reads them in wide, whole lines.
template <int kCount>
struct LaneWords {
  uint4 vectors[kCount / 4][32];

  __device__ uint32_t& word(int i) {
    return reinterpret_cast<uint32_t*>(&vectors[i / 4][lane_index()])[i % 4];
  }

  __device__ void read(uint32_t (&words)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const uint4 vector = vectors[i / 4][lane_index()];
      words[i] = vector.x;
      words[i + 1] = vector.y;
      words[i + 2] = vector.z;
      words[i + 3] = vector.w;
    }
  }
};

}  // namespace llamarada::cuda
