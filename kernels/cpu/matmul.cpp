#include "kernels/cpu/matmul.h"

#include <omp.h>

#include <algorithm>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/matmul_simd.h"
#include "kernels/cpu/threads.h"

namespace llamarada::cpu {
namespace {

// The whole product in plain loops, from column `done` on.
void multiply_plainly(const Band& band, int64_t done) {
  const int64_t cols = band.weights.cols, count = cols - done;
  float* weights = thread_scratch(count);
  for (int i = 0; i < band.count; ++i) {
    decode_columns(band.weights, band.first + i, done, count, weights);
    for (int r = 0; r < band.n_rows; ++r) {
      const float* x = band.x + r * cols + done;
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t k = 0; k < count; ++k) sum += weights[k] * x[k];
      float& out = band.out[r * band.out_stride + i];
      out = done > 0 ? out + sum : sum;
    }
  }
}

}  // namespace

void matmul(std::span<const Tensor> parts, const float* x, int n_rows, float* out,
            Instructions instructions) {
  if (n_rows == 0) return;
  int64_t out_dim = 0;
  for (const Tensor& part : parts) out_dim += part.rows;

  // A few tasks for each thread, and whole cache lines of `out` for each task. One row of `x` makes
  // little work of a band, so a task then takes a run of them.
  const int64_t share =
      round_up<int64_t>(ceil_div<int64_t>(out_dim, omp_get_max_threads() * 4), 16);
  const int64_t task_rows = std::min<int64_t>(share, n_rows == 1 ? 512 : kMaxBandRows);

  run_tasks(ceil_div(out_dim, task_rows), out_dim * parts[0].cols * n_rows, [&](int64_t task) {
    int64_t origin = 0;  // of the part, in the stack
    for (const Tensor& part : parts) {
      const int64_t end = std::min((task + 1) * task_rows - origin, part.rows);
      for (int64_t first = std::max<int64_t>(task * task_rows - origin, 0); first < end;
           first += kMaxBandRows) {
        const int count = static_cast<int>(std::min<int64_t>(kMaxBandRows, end - first));
        const Band band{part, first, count, x, n_rows, out + origin + first, out_dim};
        const int64_t done = multiply_vectors(band, instructions);
        if (done < part.cols) multiply_plainly(band, done);
      }
      origin += part.rows;
    }
  });
}

}  // namespace llamarada::cpu
