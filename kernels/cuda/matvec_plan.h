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
  int least_tiles = 0, n_longer = 0;  // of a block; the first blocks have one more
  int ways = 0, way_bits = 0;         // 1, 2, 4 or 8; its logarithm
  int round_tiles = 0;                // a multiple of the number of teams
};

enum class Epilogue : uint8_t { kStore, kGate, kAdd };

struct MatvecPlan {
  // Shared memory starts with a ring's barriers for each warp, a float for each row, and any
  // tables.
  static constexpr int kMaxRows = 64, kNormsOffset = 512, kTablesOffset = 768;
  static constexpr int kFetchedBytes = 32 * 24;  // for each warp that finishes a tile

  SegmentPlan segments[Matrix::kMaxSegments];
  float inverse_cols = 0;
  MatvecInput input;
  // After the partial sums come the epilogue's inputs, if it has a vector, and each warp's ring.
  int fetched_offset = 0, rings_offset = 0, ring_bytes = 0;
  int shared_bytes = 0;

  Epilogue epilogue{};
  const float* vector = nullptr;  // kStore: the bias, if any. kAdd: the norm's weights
  Floats out;                     // kStore: the product. kAdd: the residual
  Activations activations;        // kGate: hidden. kAdd: the weighted residual
  Floats squares;                 // kAdd
  Activation activation{};        // kGate
};

// With several rows of bfloat16, each warp has a table of eight lines; see RowLines.
constexpr int kLinePitch = 160;  // bytes; it spreads four rows' fragments over the banks
constexpr bool loads_lines(int at_once, bool float32) { return at_once > 1 && !float32; }
constexpr int partials_offset(int at_once, bool float32) {
  return MatvecPlan::kTablesOffset +
         (loads_lines(at_once, float32) ? kStageWarps * 8 * kLinePitch : 0);
}

// The partial sums of a kernel that multiplies `at_once` rows at a time: how many batches of eight
// rows they have, and how many lanes of a quad have rows in a batch.
constexpr int batches_of(int at_once, int n_rows) {
  return at_once <= 8 ? 1 : round_up(n_rows, at_once) / 8;
}
constexpr int lanes_with_rows(int at_once, int n_rows) {
  return at_once == 1 ? 1 : at_once <= 8 ? ceil_div(n_rows, 2) : 4;
}

// Takes up to kRows rows, or with 16 up to kMaxRows. Each instance is compiled in a file of its
// own.
template <class Value, int kRows>
void launch_matvec(const Gpu& gpu, const MatvecPlan& plan);

}  // namespace llamarada::cuda
