#include "models/cpu/network.h"

#include "kernels/cpu/matmul.h"
#include "models/forward.h"

namespace llamarada::cpu {

KvCache cache_shape(const Config& config, KvType type) {
  KvCache cache{
      .n_kv_heads = config.n_kv_heads, .head_dim = config.head_dim, .q8 = type == KvType::kQ8};
  cache.page_stride = cache.layer_bytes() * config.n_layers();
  return cache;
}

Network::Network(const Model& model, const KvCache& cache,
                 const std::function<void(int64_t)>& on_bytes)
    : config_(model.config),
      weights_(load_host_weights(model.weights, on_bytes)),
      activations_(config_, kMaxChunk),
      cache_(cache) {}

void Network::run(std::span<const Row> rows, int n_outputs, float* logits) const {
  Ops ops(config_, cache_, activations_, rows, n_outputs);
  forward(ops, weights_);
  matmul(weights_.head().parts, activations_.normed.as<float>(), n_outputs, logits);
}

}  // namespace llamarada::cpu
