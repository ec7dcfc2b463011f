// How one launch of the matvec divides its work.
//
// Each block works within one segment. A tile's chunks take turns among `ways` sums, which are then
// added in order. The order of every sum thus follows from `ways`, and that from the matrix's shape
// alone, whichever kernel takes the rows: matvec.cuh for a few, or matvec_wide.cu.
#pragma once

#include "kernels/cuda/matvec.h"
#include "kernels/cuda/parts.h"

namespace llamarada::cuda {

struct SegmentPlan : Part {
  int ways = 0, way_bits = 0;  // 1, 2, 4 or 8; its logarithm
  int chunk_ns = 0;            // that memory takes to give every warp a chunk

  // A few rows.
  int least_tiles = 0, n_longer = 0;  // of a block; the first blocks have one more
  int round_tiles = 0;                // a multiple of the number of teams
  int n_prefetched = 0;               // chunks of a warp, beyond its ring, that may wait in L2

  // Many rows. A tile leaves one sum in WayScratch, or one for each way if blocks share its band.
  int sums_each = 1, first_sum = 0;
  std::byte* staged = nullptr;  // the rows: staged_bytes for each column of chunks
};

struct MatvecPlan {
  // Shared memory starts with a ring's barriers for each warp, a float for each row, the
  // pacer's barrier, those of any staged rows, and any tables.
  static constexpr int kMaxRows = 64, kNormsOffset = 512, kPacerOffset = 768;
  static constexpr int kStagesOffset = 832, kTablesOffset = 1024;
  static constexpr int kFetchedBytes = 32 * 24;  // for each warp that finishes a tile

  SegmentPlan segments[Matrix::kMaxSegments];
  float inverse_cols = 0;
  MatvecInput input;
  // With a few rows, the partial sums follow, and the epilogue's inputs if it has a vector.
  // Last comes each warp's ring.
  int fetched_offset = 0, rings_offset = 0, ring_bytes = 0;
  int shared_bytes = 0;
  // Weights that each warp sends for when it has done, as memory would idle until the next kernel
  // has its input.
  struct Pieces {
    const std::byte* start = nullptr;
    int stride = 0, bytes_each = 0;
  } later[2];
  float* norms = nullptr;  // these two are as in WayScratch
  float4* way_sums = nullptr;
  bool wide_finishes = false;  // and so leaves no sums there

  Epilogue epilogue{};
  const float* vector = nullptr;  // kStore: the bias, if any. kAdd: the norm's weights
  Floats out;                     // kStore: the product. kAdd: the residual
  Activations activations;        // kGate: hidden. kAdd: the weighted residual
  Floats squares;                 // kAdd
  Activation activation{};        // kGate

  LLAMARADA_SHARED float4* way_sums_of(const SegmentPlan& part, int tile, int way) const {
    return way_sums +
           (part.first_sum + tile * part.sums_each + way) * ceil_div(input.n_rows, 8) * 32;
  }
};

// With several rows of bfloat16, each warp has a table of eight lines; see RowLines.
constexpr int kLinePitch = 144;  // bytes; it spreads a column of the lines over the banks
constexpr bool loads_lines(int at_once, bool float32) { return at_once > 1 && !float32; }
constexpr int partials_offset(int at_once, bool float32) {
  return MatvecPlan::kTablesOffset +
         (loads_lines(at_once, float32) ? kStageWarps * 8 * kLinePitch : 0);
}

// How many lanes of a quad keep sums from a C fragment.
constexpr int lanes_with_rows(int at_once, int n_rows) {
  return ceil_div(at_once == 8 ? std::min(n_rows, 8) : at_once, 2);
}

// Takes one row, up to four, or batches of eight. Each instance is compiled in a file of its own.
template <class Value, int kRows>
void launch_matvec(const Gpu& gpu, const MatvecPlan& plan);

// The wide kernel's tables are a band's totals, and a ring of staged rows; see StagedRows.
constexpr int staged_rows(int n_rows) { return n_rows <= 16 ? 16 : n_rows <= 32 ? 32 : 64; }
constexpr int stages_offset(int n_staged) {
  return MatvecPlan::kTablesOffset + n_staged * kBandTiles * kTileRows * 4;
}
constexpr int staged_bytes(int n_staged, int chunk_cols) {
  return n_staged * kLineBytes * (ceil_div(chunk_cols, kPanelCols) + chunk_cols / kScaledCols);
}

// Without wgmma, B takes registers too.
constexpr int most_wide_rows(bool warpgroups) {
  return MatvecPlan::kMaxRows / (warpgroups ? 1 : 2);
}

// These three take up to that many rows of bfloat16, one after the other. The last is left out if
// `wide_finishes`.
void launch_matvec_stage(const Gpu& gpu, const MatvecPlan& plan, int n_segments, int most_chunks);
void launch_wide_matvec(const Gpu& gpu, const MatvecPlan& plan);
void launch_matvec_finish(const Gpu& gpu, const MatvecPlan& plan);

}  // namespace llamarada::cuda
