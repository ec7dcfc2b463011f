#include <cublas_v2.h>

#include <algorithm>

#include "kernels/cuda/expand.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_fused.h"
#include "src/base/error.h"

namespace llamarada::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLAS failed: {}; try again, or use --device cpu", cublasGetStatusString(status));
}

cudaDataType type_of(const Activations& view) { return view.float32 ? CUDA_R_32F : CUDA_R_16BF; }

}  // namespace

Gemm::Gemm(const Gpu& gpu, int64_t scratch_bytes)
    : gpu_(gpu), scratch_bytes_(scratch_bytes), scratch_(device_array<std::byte>(scratch_bytes)) {}

Gemm::~Gemm() {
  if (cublas_ != nullptr) cublasDestroy(cublas_);
}

void Gemm::store(const Matrix& matrix, const Activations& x, int n_rows, const float* bias,
                 const Activations& out) {
  if (can_fuse_gemm(gpu_, matrix, x)) {
    return fused_gemm(gpu_, matrix, x, n_rows, {Epilogue::kStore, out, bias});
  }
  if (bias != nullptr) repeat_row(gpu_, bias, matrix.n_rows(), n_rows, out);
  multiply(matrix, x, n_rows, bias != nullptr ? 1 : 0, out);
}

void Gemm::add(const Matrix& matrix, const Activations& x, int n_rows, const Floats& out) {
  if (can_fuse_gemm(gpu_, matrix, x)) {
    return fused_gemm(gpu_, matrix, x, n_rows, {Epilogue::kAdd, as_activations(out)});
  }
  multiply(matrix, x, n_rows, 1, as_activations(out));
}

void Gemm::multiply(const Matrix& matrix, const Activations& x, int n_rows, float keep,
                    const Activations& out) {
  if (cublas_ == nullptr) {
    check(cublasCreate(&cublas_));
    check(cublasSetStream(cublas_, gpu_.stream));
    check(cublasSetMathMode(cublas_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }
  const Activations slab{scratch_.get(), padded_stride(matrix.cols), x.float32};
  const int64_t rows_that_fit = scratch_bytes_ / slab.stride / slab.value_bytes();
  const int slab_rows =
      static_cast<int>(std::min<int64_t>(rows_that_fit / kTileRows * kTileRows, matrix.n_rows()));
  // Both sides have zeros up to here, and cuBLAS's fast kernels need aligned rows.
  const int depth = round_up(matrix.cols, 32);
  const float one = 1;
  for (int first = 0; first < matrix.n_rows(); first += slab_rows) {
    const int count = std::min(slab_rows, matrix.n_rows() - first);
    expand(gpu_, matrix, first, count, slab);
    check(cublasGemmEx(cublas_, CUBLAS_OP_T, CUBLAS_OP_N, count, n_rows, depth, &one, slab.data,
                       type_of(slab), slab.stride, x.data, type_of(x), x.stride, &keep,
                       out.data + first * out.value_bytes(), type_of(out), out.stride,
                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }
}

}  // namespace llamarada::cuda
