#include "kernels/cpu/rmsnorm.h"

#include "kernels/cpu/vectorise.h"

namespace llamarada::cpu {
namespace {

LLAMARADA_VECTORISED void norm_row(const float* x, const float* weight, int64_t dim, float eps,
                                   float* out) {
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < dim; ++i) squares += x[i] * x[i];
  const float inverse_rms = 1 / std::sqrt(squares / static_cast<float>(dim) + eps);
#pragma omp simd
  for (int64_t i = 0; i < dim; ++i) out[i] = x[i] * inverse_rms * weight[i];
}

}  // namespace

void rmsnorm(const float* x, int64_t n_rows, std::span<const float> weight, float eps, float* out) {
  const int64_t dim = std::ssize(weight);
  for (int64_t row = 0; row < n_rows; ++row) {
    norm_row(x + row * dim, weight.data(), dim, eps, out + row * dim);
  }
}

}  // namespace llamarada::cpu
