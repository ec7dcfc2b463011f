// A model in GPU memory: its weights, its activations and its KV cache.
#pragma once

#include "models/backend.h"
#include "models/cuda/ops.h"
#include "models/cuda/weights.h"

namespace llamarada::cuda {

// Left free for cuBLAS, graphs, kernels' code and the sequences' state.
constexpr int64_t kReservedBytes = 512 << 20;

class GpuModel {
 public:
  // `most_rows` bounds every step but a chunk.
  GpuModel(const Gpu& gpu, const Model& model, const BackendOptions& options, int most_rows);

  const Config& config() const { return config_; }
  const Workspace& space() const { return space_; }
  PagedCache& cache() { return cache_; }
  int64_t step_bytes() const { return store_.step_bytes(); }

  // The forward pass. The caller projects the logits that it wants.
  Ops run(const Step& step);
  // The forward pass and the logits of its last rows, which the next step overwrites.
  const Floats& logits(const Step& step, int n_outputs);
  const Matrix* head() const { return weights_.head(); }

 private:
  const Gpu& gpu_;
  const Config config_;
  WeightStore store_;
  const GpuWeights weights_;
  Workspace space_;
  PagedCache cache_;
};

}  // namespace llamarada::cuda
