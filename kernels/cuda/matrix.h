// Weight matrices as the GPU holds them: in tiles of 16 rows, each a run of chunks. A chunk holds
// some columns of its tile, laid out so that a warp reads it straight into tensor-core operands.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

namespace llamarada::cuda {

constexpr int kTileRows = 16;
constexpr int kBandTiles = 8;  // that a block takes together, when a step has many rows

// What becomes of a product.
enum class Epilogue : uint8_t { kStore, kGate, kAdd };

// A chunk type of chunks.cuh: one for each WeightType, under the same value, and one more.
enum class Layout : uint8_t { kBf12 = 0xff };  // bfloat16 in 12 bits, without loss

constexpr Layout layout_of(WeightType type) { return static_cast<Layout>(type); }

constexpr int kScaledCols = 256;  // of a quantised type's chunk; the others have fewer

struct ChunkShape {
  int cols = 0, bytes = 0;
};

ChunkShape chunk_shape(Layout layout);

// llama2.c's int8 weights, cut into blocks on their way to the GPU.
struct BlockInt8 : BlockShape<32, 32, 8, 128> {
  struct Scale {
    float exact;
    LLAMARADA_SHARED float value() const { return exact; }
  } d;
  int8_t levels[32];
  LLAMARADA_SHARED int code(int i) const { return levels[i] + kZero; }
};

// Weights that do not fit Layout::kBf12; see chunk_bf12.cuh.
struct alignas(16) EscapeRecord {
  uint32_t escapes[3];  // weight << 16 | row << 8 | col, within the chunk; 0: none
  uint32_t next;        // index into Segment::overflow; 0: none
};

// Rows of one type. Weights past the last row and column are zeros.
struct Segment {
  Layout layout{};
  int n_rows = 0;
  int first_row = 0;  // within the matrix
  int n_chunks = 0;   // of a tile
  std::byte* chunks = nullptr;
  EscapeRecord* overflow = nullptr;

  LLAMARADA_SHARED int n_tiles() const { return ceil_div(n_rows, kTileRows); }
  LLAMARADA_SHARED int n_bands() const { return ceil_div(n_rows, kTileRows * kBandTiles); }
  int64_t bytes() const { return int64_t{n_tiles()} * n_chunks * chunk_shape(layout).bytes; }
};

// Segments of one width, stacked by rows.
struct Matrix {
  static constexpr int kMaxSegments = 3;

  int cols = 0;
  int n_segments = 0;
  Segment segments[kMaxSegments];
  // Of gate and up weights only: they take turns in runs of this many rows. With half a tile, one
  // block has both factors of a hidden value.
  int gate_run = 0;
  // The matrix that a step takes next.
  const Matrix* next = nullptr;

  int64_t bytes() const {
    int64_t sum = 0;
    for (int i = 0; i < n_segments; ++i) sum += segments[i].bytes();
    return sum;
  }

  int n_rows() const {
    return segments[n_segments - 1].first_row + segments[n_segments - 1].n_rows;
  }
};

}  // namespace llamarada::cuda
