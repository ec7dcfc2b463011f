// The GEMM that decodes its weights as it goes, for a GPU with warpgroups.
#pragma once

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"
#include "kernels/step.h"

namespace llamarada::cuda {

struct GemmOutput {
  Epilogue epilogue{};
  Activations out;              // float32 for kAdd
  const float* bias = nullptr;  // kStore; may be null
  Activation activation{};      // kGate, whose gate and up share tiles
};

// Whether fused_gemm takes these. It leaves float32, on either side, to cuBLAS.
bool can_fuse_gemm(const Gpu& gpu, const Matrix& matrix, const Activations& x);

// Multiplies by the nearest bfloat16 to each weight.
void fused_gemm(const Gpu& gpu, const Matrix& matrix, const Activations& x, int n_rows,
                const GemmOutput& output);

}  // namespace llamarada::cuda
