// Causal attention over the paged cache.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/kv_cache.h"
#include "kernels/step.h"

namespace llamarada::cpu {

struct Attention {
  int n_heads = 0;  // a multiple of the cache's KV heads; neighbouring heads share one
  float scale = 0;  // multiplies q.k; above 0
  int window = 0;   // positions that a row sees, its own included; 0: all
};

// out = softmax(q.K * scale) * V over each row's own position and those before it, which append_kv
// has stored. `queries` is [rows.size(), query_stride], each row starting with [n_heads, head_dim];
// `out` is [rows.size(), n_heads, head_dim].
void attend(const Attention& attention, const KvCache& cache, std::span<const Row> rows,
            const float* queries, int64_t query_stride, float* out);

}  // namespace llamarada::cpu
