#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace llamarada::cpu {

void attend(const Attention& attention, const KvCache& cache, std::span<const Row> rows,
            const float* queries, int64_t query_stride, float* out) {
  const int head_dim = cache.head_dim;
  std::vector<float> scratch(kPageSize * head_dim), scores;
  for (const Row& row : rows) {
    const int end = row.position + 1;
    const int first = attention.window > 0 ? std::max(0, end - attention.window) : 0;
    for (int head = 0; head < attention.n_heads; ++head, out += head_dim) {
      const int kv_head = head / (attention.n_heads / cache.n_kv_heads);
      const float* tile = nullptr;
      scores.assign(end, 0);
      float largest = -INFINITY, total = 0;
      for (int t = first; t < end; ++t) {
        if (t == first || t % kPageSize == 0) {
          tile = read_tile(cache, row.slot, t / kPageSize, kv_head, KvHalf::kKeys, scratch.data());
        }
        for (int i = 0; i < head_dim; ++i) {
          scores[t] += queries[head * head_dim + i] * tile[i * kPageSize + t % kPageSize];
        }
        scores[t] *= attention.scale;
        largest = std::max(largest, scores[t]);
      }
      std::fill_n(out, head_dim, 0.0F);
      for (int t = first; t < end; ++t) {
        if (t == first || t % kPageSize == 0) {
          tile =
              read_tile(cache, row.slot, t / kPageSize, kv_head, KvHalf::kValues, scratch.data());
        }
        const float weight = std::exp(scores[t] - largest);
        total += weight;
        for (int i = 0; i < head_dim; ++i) out[i] += weight * tile[t % kPageSize * head_dim + i];
      }
      for (int i = 0; i < head_dim; ++i) out[i] /= total;
    }
    queries += query_stride;
  }
}

}  // namespace llamarada::cpu
