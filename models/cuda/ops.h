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
  kDecode,     // rows of different sequences
  kChunk,      // consecutive rows of one sequence
  kCacheOnly,  // the same, and only their keys and values are wanted
};

class Ops {
 public:
  // `rows` is in device memory.
  Ops(const Gpu& gpu, const Config& config, const PagedCache& cache, Workspace& space,
      const Row* rows, int n_rows, StepKind kind)
      : gpu_(gpu),
        config_(config),
        cache_(cache),
        space_(space),
        rows_(rows),
        n_rows_(n_rows),
        kind_(kind) {}

  void embed(const Matrix* table, const float* norm);
  void project_qkv(const Matrix* wqkv, const float* bias);
  void attend(int layer, const float* q_norm, const float* k_norm);
  void add_attended(const Matrix* wo, const float* post_norm, const float* next_norm);
  void gate(const Matrix* gate_up);
  void add_hidden(const Matrix* down, const float* post_norm, const float* next_norm);

  // After the forward pass, for at most kMaxMatvecRows rows.
  void project_logits(const Matrix* head, int first_row, int n_rows, const Floats& logits);

 private:
  bool uses_matvec() const { return n_rows_ <= kMaxMatvecRows; }
  MatvecInput normed() const { return {space_.normed, n_rows_, squares_, config_.norm_eps}; }
  Norm norm_by(const float* weights) const;
  void store(const Matrix& matrix, const MatvecInput& input, const float* bias, const Floats& out);
  void add(const Matrix& matrix, const Activations& x, const float* post_norm,
           const float* next_norm);

  const Gpu& gpu_;
  const Config& config_;
  const PagedCache& cache_;
  Workspace& space_;
  const Row* rows_;
  int n_rows_;
  StepKind kind_;
  Floats squares_;         // set while `normed` has yet to be divided by its rms
  bool finished_ = false;  // nothing later is wanted
};

}  // namespace llamarada::cuda
