// Turning weights into the plain rows that cuBLAS takes.
#pragma once

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"

namespace llamarada::cuda {

// Writes the matrix's rows [first_row, first_row + n_rows) to `out`, whose stride is
// padded_stride(matrix.cols). Float32 gets each weight exactly, and bfloat16 the nearest.
void expand(const Gpu& gpu, const Matrix& matrix, int first_row, int n_rows,
            const Activations& out);

// Sets each row of `out` to `values`, which is [cols].
void repeat_row(const Gpu& gpu, const float* values, int cols, int n_rows, const Activations& out);

}  // namespace llamarada::cuda
