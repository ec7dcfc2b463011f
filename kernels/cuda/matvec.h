// The product of a matrix with the few rows of a decode step, fused with what comes next.
//
// A row's result depends on no other row, to the bit.
#pragma once

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"
#include "kernels/step.h"

namespace llamarada::cuda {

struct MatvecInput {
  Activations x;  // [n_rows, matrix.cols]; float32 only with F32, BF16 and 12-bit weights
  int n_rows = 0;
  // If set, `x` has yet to be divided by a root mean square, whose squares add up to these.
  Floats squares;
  float eps = 0;
};

// The residual, and what the RMSNorm after it needs. Its division waits for the next product,
// since no block sees a whole row.
struct Residual {
  Floats values;                // [n_rows, dim]
  const float* norm = nullptr;  // [dim]
  Activations weighted;         // [n_rows, dim]: values * norm
  Floats squares;               // [n_rows, dim / kTileRows]: sums of values^2
};

// What the kernels for many rows hand on to each other.
struct WayScratch {
  // For matrices of up to `most_rows` rows and `most_cols` columns.
  WayScratch(const Gpu& gpu, int most_rows, int most_cols);

  DeviceArray<std::byte> staged;  // StagedRows: [segment, column of chunks]
  DeviceArray<float> norms;       // 1 / rms of each row
  DeviceArray<float4> sums;       // C fragments: [segment, tile, way, batch of eight rows, lane]
};

// out = matrix * x + bias; `bias` may be null.
void matvec_store(const Gpu& gpu, const WayScratch& scratch, const Matrix& matrix,
                  const MatvecInput& input, const float* bias, const Floats& out);

// hidden = activate(gate * x) * (up * x). Gate and up share tiles.
void matvec_gate(const Gpu& gpu, const WayScratch& scratch, const Matrix& gate_up,
                 const MatvecInput& input, Activation activation, const Activations& hidden);

// residual += matrix * x. The matrix has one segment.
void matvec_add(const Gpu& gpu, const WayScratch& scratch, const Matrix& matrix,
                const MatvecInput& input, const Residual& residual);

}  // namespace llamarada::cuda
