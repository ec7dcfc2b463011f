// How one launch of the matvec divides its work.
//
// Each block works within one segment. A tile's chunks take turns among `ways` sums, which are then
// added in order. The order of every sum thus follows from `ways`, and that from the matrix's shape
// alone, whichever kernel takes the rows: matvec.cuh up to eight, or matvec_wide.cu.
#pragma once

#include "kernels/cuda/matvec.h"

namespace llamarada::cuda {

struct SegmentPlan {
  Segment segment;
  int chunk_cols = 0, chunk_bytes = 0;
  int first_block = 0, n_blocks = 0;
  int ways = 0, way_bits = 0;  // 1, 2, 4 or 8; its logarithm

  // Up to eight rows.
  int least_tiles = 0, n_longer = 0;  // of a block; the first blocks have one more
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
  // With up to eight rows, the partial sums follow, and the epilogue's inputs if it has a vector.
  // Last comes each warp's ring.
  int fetched_offset = 0, rings_offset = 0, ring_bytes = 0;
  int shared_bytes = 0;
  float4* way_sums = nullptr;  // these two as in WayScratch
  unsigned* arrivals = nullptr;

  Epilogue epilogue{};
  const float* vector = nullptr;  // kStore: the bias, if any. kAdd: the norm's weights
  Floats out;                     // kStore: the product. kAdd: the residual
  Activations activations;        // kGate: hidden. kAdd: the weighted residual
  Floats squares;                 // kAdd
  Activation activation{};        // kGate

  LLAMARADA_SHARED const SegmentPlan& segment_of(int block) const {
    return segments[(block >= segments[1].first_block ? 1 : 0) +
                    (block >= segments[2].first_block ? 1 : 0)];
  }
};

// With several rows of bfloat16, each warp has a table of eight lines; see RowLines.
constexpr int kLinePitch = 160;  // bytes; it spreads four rows' fragments over the banks
constexpr bool loads_lines(int at_once, bool float32) { return at_once > 1 && !float32; }
constexpr int partials_offset(int at_once, bool float32) {
  return MatvecPlan::kTablesOffset +
         (loads_lines(at_once, float32) ? kStageWarps * 8 * kLinePitch : 0);
}

// How many lanes of a quad have rows in a C fragment.
constexpr int lanes_with_rows(int n_rows) { return ceil_div(n_rows, 2); }

// Takes up to kRows rows: 1 or 8. Each instance is compiled in a file of its own.
template <class Value, int kRows>
void launch_matvec(const Gpu& gpu, const MatvecPlan& plan);

// The wide kernel's tables are kStages copies of the rows, each of one column of chunks. After a
// row's values come 128 bytes of its groups' sums, and 32 that spread the rows over the banks.
constexpr int kStages = 3, kRowsAtOnce = 16;
constexpr int staged_pitch(int chunk_cols) { return 2 * chunk_cols + 128 + 32; }

// Takes up to kMaxRows rows of bfloat16.
void launch_wide_matvec(const Gpu& gpu, const MatvecPlan& plan);

}  // namespace llamarada::cuda
