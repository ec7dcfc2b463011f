#include "kernels/cpu/matmul.h"

#include <vector>

#include "kernels/cpu/convert.h"

namespace llamarada::cpu {

void matmul(std::span<const Tensor> parts, const float* x, int n_rows, float* out) {
  int64_t out_dim = 0;
  for (const Tensor& part : parts) out_dim += part.rows;
  for (const Tensor& part : parts) {
#pragma omp parallel if (part.rows * part.cols > 100000)
    {
      std::vector<float> weights(part.cols);
#pragma omp for
      for (int64_t i = 0; i < part.rows; ++i) {
        decode_row(part, i, weights.data());
        for (int r = 0; r < n_rows; ++r) {
          float sum = 0;
#pragma omp simd reduction(+ : sum)
          for (int64_t k = 0; k < part.cols; ++k) sum += weights[k] * x[r * part.cols + k];
          out[r * out_dim + i] = sum;
        }
      }
    }
    out += part.rows;
  }
}

}  // namespace llamarada::cpu
