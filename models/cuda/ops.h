// The operations of models/forward.h, as kernel launches.
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/matvec.h"
#include "kernels/cuda/norm.h"
#include "models/config.h"
#include "models/cuda/paged_cache.h"
#include "models/cuda/workspace.h"

namespace llamarada::cuda {

enum class StepKind : uint8_t {
  kDecode,  // a row, or a few, of each sequence
  kChunk,   // consecutive rows of one sequence
};

struct Step {
  const Row* rows = nullptr;  // in device memory
  int n_rows = 0;
  StepKind kind{};
  bool cache_only = false;  // only their keys and values are wanted
};

class Ops {
 public:
  Ops(const Gpu& gpu, const Config& config, const PagedCache& cache, Workspace& space,
      const Step& step)
      : gpu_(gpu), config_(config), cache_(cache), space_(space), step_(step) {}

  void embed(const Matrix* table, const float* norm);
  void project_qkv(const Matrix* wqkv, const float* bias);
  void attend(int layer, const float* q_norm, const float* k_norm);
  void add_attended(const Matrix* wo, const float* post_norm, const float* next_norm);
  void gate(const Matrix* gate_up);
  void add_hidden(const Matrix* down, const float* post_norm, const float* next_norm);

  // After the forward pass, for at most kMaxMatvecRows rows.
  void project_logits(const Matrix* head, int first_row, int n_rows, const Floats& logits);

 private:
  bool uses_matvec() const { return step_.n_rows <= kMaxMatvecRows; }
  MatvecInput normed() const { return {space_.normed, step_.n_rows, squares_, config_.norm_eps}; }
  Norm norm_by(const float* weights) const;
  void store(const Matrix& matrix, const MatvecInput& input, const float* bias, const Floats& out);
  void add(const Matrix& matrix, const Activations& x, const float* post_norm,
           const float* next_norm);

  const Gpu& gpu_;
  const Config& config_;
  const PagedCache& cache_;
  Workspace& space_;
  Step step_;
  Floats squares_;                // set while `normed` has yet to be divided by its rms
  const Matrix* wqkv_ = nullptr;  // of this layer
  bool finished_ = false;         // nothing later is wanted
};

}  // namespace llamarada::cuda
