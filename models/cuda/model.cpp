#include "models/cuda/model.h"

#include <algorithm>

#include "models/forward.h"
#include "models/memory_plan.h"
#include "src/base/error.h"

namespace llamarada::cuda {
namespace {

bool has_post_norm(const LayerWeights<const Matrix*, const float*>& layer) {
  return layer.attention_post_norm != nullptr || layer.ffn_post_norm != nullptr;
}

GpuWeights load(WeightStore& store, const Model& model, const BackendOptions& options) {
  if (model.config.head_dim > kMaxHeadDim || model.config.head_dim % 2 != 0) {
    fail("the GPU runs even head sizes up to {}, and this model's is {}; use --device cpu",
         kMaxHeadDim, model.config.head_dim);
  }
  GpuWeights weights = load_weights(
      model.weights,
      [&](const StoredMatrix& matrix, MatrixRole role) { return store.add(matrix, role); },
      [&](const std::vector<float>& vector) { return store.add(vector); });
  require_weights_fit(store.bytes() + kReservedBytes, free_gpu_bytes());
  store.upload(options.on_progress);
  return weights;
}

KvFormat format_of(KvType type, bool float32) {
  if (type == KvType::kQ8) return KvFormat::kQ8;
  return float32 ? KvFormat::kFloat32 : KvFormat::kBfloat16;
}

}  // namespace

GpuModel::GpuModel(const Gpu& gpu, const Model& model, const BackendOptions& options, int most_rows)
    : gpu_(gpu),
      config_(model.config),
      store_(gpu, options.pack_bf16),
      weights_(load(store_, model, options)),
      space_(gpu, config_,
             {.float32 = store_.float32(),
              .post_norms = std::ranges::any_of(weights_.layers, has_post_norm),
              .longest_chunk = options.context > 0 ? options.context : config_.max_context,
              .decode_rows = most_rows}),
      cache_({format_of(options.kv, store_.float32()), config_.n_kv_heads, config_.head_dim},
             config_.n_layers()) {}

Ops GpuModel::run(const Step& step) {
  Ops ops(gpu_, config_, cache_, space_, step);
  forward(ops, weights_);
  return ops;
}

const Floats& GpuModel::logits(const Step& step, int n_outputs) {
  run(step).project_logits(head(), step.n_rows - n_outputs, n_outputs, space_.logits);
  return space_.logits;
}

}  // namespace llamarada::cuda
