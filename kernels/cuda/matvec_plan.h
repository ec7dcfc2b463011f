// How one launch of the matvec divides its work.
//
// A block takes a run of tiles of one segment, in rounds of a few. Its warps form teams, which
// take turns at tiles, and the `ways` warps of a team take turns at a tile's chunks. Each warp
// leaves a partial sum in shared memory, and these are added in order. The order of a sum thus
// follows from `ways`, which follows from the matrix's shape alone.
#pragma once

#include "kernels/cuda/matvec.h"

namespace llamarada::cuda {

struct SegmentPlan {
  Segment segment;
  int chunk_bytes = 0;
  int first_block = 0, n_blocks = 0;
  int ways = 0;         // 1, 2, 4 or 8
  int round_tiles = 0;  // a multiple of the number of teams
};

enum class Epilogue : uint8_t { kStore, kGate, kAdd };

struct MatvecPlan {
  // Shared memory starts with a ring's barriers for each warp, and a float for each row.
  static constexpr int kMaxRows = 16, kNormsOffset = 512, kPartialsOffset = 640;

  SegmentPlan segments[Matrix::kMaxSegments];
  int cols = 0;
  MatvecInput input;
  int rings_offset = 0, ring_bytes = 0;  // after the partial sums; of one warp
  int shared_bytes = 0;

  Epilogue epilogue{};
  const float* vector = nullptr;  // kStore: the bias, if any. kAdd: the norm's weights
  Floats out;                     // kStore: the product. kAdd: the residual
  Activations activations;        // kGate: hidden. kAdd: the weighted residual
  Floats squares;                 // kAdd
  Activation activation{};        // kGate
};

// Takes up to kRows rows. Each instance is compiled in a file of its own.
template <class Value, int kRows>
void launch_matvec(const Gpu& gpu, const MatvecPlan& plan);

}  // namespace llamarada::cuda
