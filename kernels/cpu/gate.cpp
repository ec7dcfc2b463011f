#include "kernels/cpu/gate.h"

#include "kernels/cpu/vectorise.h"

namespace llamarada::cpu {
namespace {

LLAMARADA_VECTORISED void gate_row(Activation activation, const float* gates, const float* ups,
                                   int64_t count, float* hidden) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) hidden[i] = activate(activation, gates[i]) * ups[i];
}

}  // namespace

void gate(Activation activation, const float* gate_up, int n_rows, int64_t hidden_dim,
          float* hidden) {
  for (int row = 0; row < n_rows; ++row, gate_up += 2 * hidden_dim, hidden += hidden_dim) {
    gate_row(activation, gate_up, gate_up + hidden_dim, hidden_dim, hidden);
  }
}

}  // namespace llamarada::cpu
