// The product of a matrix with the many rows of a prompt.
#pragma once

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"

struct cublasContext;

namespace llamarada::cuda {

// Takes the fused kernel where it can. Otherwise it expands the matrix a slab at a time into
// scratch memory, in the type of the activations, for cuBLAS.
class Gemm {
 public:
  // `scratch_bytes` holds at least 16 rows of any matrix.
  Gemm(const Gpu& gpu, int64_t scratch_bytes);
  Gemm(const Gemm&) = delete;
  Gemm& operator=(const Gemm&) = delete;
  ~Gemm();

  // out = matrix * x + bias; `bias` may be null. `out` is float32 or has the type of `x`.
  void store(const Matrix& matrix, const Activations& x, int n_rows, const float* bias,
             const Activations& out);
  // out += matrix * x
  void add(const Matrix& matrix, const Activations& x, int n_rows, const Floats& out);

 private:
  void multiply(const Matrix& matrix, const Activations& x, int n_rows, float keep,
                const Activations& out);

  Gpu gpu_;
  int64_t scratch_bytes_;
  DeviceArray<std::byte> scratch_;
  cublasContext* cublas_ = nullptr;  // made on first use, as that is slow
};

}  // namespace llamarada::cuda
