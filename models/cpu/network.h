// One model on the CPU, be it the one that is served or its draft.
#pragma once

#include <span>

#include "models/backend.h"
#include "models/cpu/ops.h"

namespace llamarada::cpu {

constexpr int kMaxChunk = 256;  // rows in one pass

// Without its memory or page tables. Its page_stride is the model's part of a page.
KvCache cache_shape(const Config& config, KvType type);

class Network {
 public:
  // Keys and values go where `cache` says. `on_bytes` is as for load_host_weights.
  Network(const Model& model, const KvCache& cache, const std::function<void(int64_t)>& on_bytes);

  const Config& config() const { return config_; }

  // Appends rows to the cache. `logits` is [n_outputs, vocab_size], for the last rows.
  void run(std::span<const Row> rows, int n_outputs, float* logits) const;

 private:
  const Config config_;
  const Weights<Matrix, Vector> weights_;
  const Activations activations_;
  const KvCache cache_;
};

}  // namespace llamarada::cpu
