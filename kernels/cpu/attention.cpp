#include "kernels/cpu/attention.h"

#include <omp.h>

#include <algorithm>

#include "kernels/cpu/threads.h"
#include "kernels/cpu/vectorise.h"

namespace llamarada::cpu {
namespace {

// out += factors * matrix, for [count] and [count, stride], on as many whole runs of kWidth columns
// as lie in [column, width). Returns the first column left. A run's sums stay in registers.
template <int kWidth>
int add_runs(const float* factors, int count, const float* matrix, int64_t stride, int column,
             int width, float* out) {
  for (; column + kWidth <= width; column += kWidth) {
    float sums[kWidth] = {};
    for (int k = 0; k < count; ++k) {
#pragma omp simd
      for (int i = 0; i < kWidth; ++i) sums[i] += factors[k] * matrix[k * stride + column + i];
    }
    for (int i = 0; i < kWidth; ++i) out[column + i] += sums[i];
  }
  return column;
}

// out[width] += factors[count] * matrix[count, width]
LLAMARADA_VECTORISED void add_product(const float* factors, int count, const float* matrix,
                                      int width, float* out) {
  int column = add_runs<64>(factors, count, matrix, width, 0, width, out);
  column = add_runs<32>(factors, count, matrix, width, column, width, out);
  column = add_runs<8>(factors, count, matrix, width, column, width, out);
  add_runs<1>(factors, count, matrix, width, column, width, out);
}

LLAMARADA_VECTORISED void softmax(float* scores, int count, float scale) {
  float largest = -INFINITY, total = 0;
#pragma omp simd reduction(max : largest)
  for (int i = 0; i < count; ++i) largest = scores[i] > largest ? scores[i] : largest;
#pragma omp simd reduction(+ : total)
  for (int i = 0; i < count; ++i) {
    scores[i] = expf((scores[i] - largest) * scale);
    total += scores[i];
  }
  const float inverse_total = 1 / total;
  for (int i = 0; i < count; ++i) scores[i] *= inverse_total;
}

// One row's attention for `n_heads` heads of one KV head, which share each tile while it is in the
// cache. `queries` and `out` are [n_heads, head_dim].
void attend_heads(const Attention& attention, const KvCache& cache, const Row& row, int kv_head,
                  int64_t n_heads, const float* queries, float* out) {
  const int head_dim = cache.head_dim;
  const int end = row.position + 1;
  const int first = attention.window > 0 ? std::max(0, end - attention.window) : 0;
  const int first_entry = first / kPageSize, end_entry = ceil_div(end, kPageSize);

  // Scores are [n_heads, span] and cover whole pages. Those outside [first, end) may be NaN, and
  // are never read.
  const int origin = first_entry * kPageSize;
  const int64_t span = end_entry * kPageSize - origin, tile_size = int64_t{kPageSize} * head_dim;
  float* tile = thread_scratch(tile_size + n_heads * span);
  float* scores = tile + tile_size;
  std::fill_n(scores, n_heads * span, 0.0F);
  std::fill_n(out, n_heads * head_dim, 0.0F);

  for (int entry = first_entry; entry < end_entry; ++entry) {
    const float* keys = read_tile(cache, row.slot, entry, kv_head, KvHalf::kKeys, tile);
    const int start = entry * kPageSize;
    for (int64_t h = 0; h < n_heads; ++h) {
      add_product(queries + h * head_dim, head_dim, keys, kPageSize,
                  scores + h * span + (start - origin));
    }
  }

  for (int64_t h = 0; h < n_heads; ++h) {
    softmax(scores + h * span + (first - origin), end - first, attention.scale);
  }

  for (int entry = first_entry; entry < end_entry; ++entry) {
    const float* values = read_tile(cache, row.slot, entry, kv_head, KvHalf::kValues, tile);
    const int start = std::max(first, entry * kPageSize);
    const int count = std::min(end, (entry + 1) * kPageSize) - start;
    for (int64_t h = 0; h < n_heads; ++h) {
      add_product(scores + h * span + (start - origin), count,
                  values + int64_t{start % kPageSize} * head_dim, head_dim, out + h * head_dim);
    }
  }
}

}  // namespace

void attend(const Attention& attention, const KvCache& cache, std::span<const Row> rows,
            const float* queries, int64_t query_stride, float* out) {
  const int64_t n_rows = std::ssize(rows), q_dim = int64_t{attention.n_heads} * cache.head_dim;
  int64_t n_products = 0;
  for (const Row& row : rows) n_products += 2 * q_dim * row.position;

  // A task takes a KV head's whole group, unless that would leave threads idle.
  const int group = attention.n_heads / cache.n_kv_heads;
  const int step = n_rows * cache.n_kv_heads < omp_get_max_threads() ? 1 : group;
  const int64_t n_tasks = attention.n_heads / step * n_rows;
  run_tasks(n_tasks, n_products, [&](int64_t task) {
    const int64_t head = task / n_rows * step, r = task % n_rows, offset = head * cache.head_dim;
    attend_heads(attention, cache, rows[r], static_cast<int>(head / group), step,
                 queries + r * query_stride + offset, out + r * q_dim + offset);
  });
}

}  // namespace llamarada::cpu
