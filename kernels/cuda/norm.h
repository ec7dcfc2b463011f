// RMSNorm where no matvec can carry it: after the embedding, after a GEMM, and with post-norms.
#pragma once

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"
#include "kernels/step.h"

namespace llamarada::cuda {

// normed = rmsnorm(residual) * weights
struct Norm {
  Floats residual;  // [n_rows, dim]
  int n_rows = 0, dim = 0;
  const float* weights = nullptr;  // [padded_stride(dim)]
  float eps = 0;
  Activations normed;
};

// First, residual = table[token] * scale, for `rows` in device memory. A step starts here: this
// kernel waits for all earlier work, so later ones may read `rows` and the KV cache early.
void embed_and_norm(const Gpu& gpu, const Matrix& table, const Row* rows, float scale,
                    const Norm& norm);

// First, residual += rmsnorm(branch) * post_weights, unless `branch` is null.
void add_and_norm(const Gpu& gpu, const Floats& branch, const float* post_weights,
                  const Norm& norm);

}  // namespace llamarada::cuda
