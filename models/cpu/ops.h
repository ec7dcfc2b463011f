// The operations of models/forward.h on the CPU kernels, in float32.
#pragma once

#include <span>

#include "kernels/cpu/kv_cache.h"
#include "kernels/cpu/rope.h"
#include "models/cpu/host.h"
#include "models/cpu/weights.h"

namespace llamarada::cpu {

// Room for the activations of `max_rows` rows, each [max_rows, width].
struct Activations {
  Activations(const Config& config, int64_t max_rows);

  HostMemory residual, normed;  // dim
  HostMemory update;            // dim: what a block adds to the residual
  HostMemory qkv;               // qkv_dim
  HostMemory attended;          // q_dim
  HostMemory gate_up;           // 2 * hidden_dim
  HostMemory hidden;            // hidden_dim
  HostMemory turns;             // [n_ropes, n_rope_pairs] of Turn
};

// One step. Only its last `n_outputs` rows go on past the last layer's keys and values; their final
// states end up at the start of `normed`.
class Ops {
 public:
  // `cache` is the view of layer 0; the other layers follow it in each page.
  Ops(const Config& config, const KvCache& cache, const Activations& activations,
      std::span<const Row> rows, int n_outputs);

  void embed(const Matrix& embedding, const Vector& next_norm);
  void project_qkv(const Matrix& wqkv, const Vector& bias);
  void attend(int layer, const Vector& q_norm, const Vector& k_norm);
  void add_attended(const Matrix& wo, const Vector& post_norm, const Vector& next_norm);
  void gate(const Matrix& w_gate_up);
  void add_hidden(const Matrix& w_down, const Vector& post_norm, const Vector& next_norm);

 private:
  int n_rows() const { return static_cast<int>(rows_.size()); }
  std::span<Turn> turns_of(int64_t row, int64_t rope) const;
  void add_product(const Matrix& matrix, const float* x, const Vector& post_norm,
                   const Vector& next_norm);

  const Config& config_;
  const KvCache& cache_;
  std::span<const Row> rows_;
  int n_outputs_;
  float *residual_, *normed_, *update_, *qkv_, *attended_, *gate_up_, *hidden_;
  Turn* turns_;
};

}  // namespace llamarada::cpu
