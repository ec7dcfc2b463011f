#include "kernels/cpu/gate.h"

namespace llamarada::cpu {

void gate(Activation activation, const float* gate_up, int n_rows, int64_t hidden_dim,
          float* hidden) {
  for (int row = 0; row < n_rows; ++row) {
    const float* gates = gate_up + row * hidden_dim * 2;
    const float* ups = gates + hidden_dim;
    for (int64_t i = 0; i < hidden_dim; ++i) {
      hidden[row * hidden_dim + i] = activate(activation, gates[i]) * ups[i];
    }
  }
}

}  // namespace llamarada::cpu
