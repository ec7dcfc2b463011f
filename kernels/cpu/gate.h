// The gated activation of the feed-forward block: SwiGLU or GeGLU.
#pragma once

#include <cstdint>

#include "kernels/step.h"

namespace llamarada::cpu {

// hidden = activate(gate) * up. `gate_up` is [n_rows, 2, hidden_dim], gate first; `hidden` is
// [n_rows, hidden_dim].
void gate(Activation activation, const float* gate_up, int n_rows, int64_t hidden_dim,
          float* hidden);

}  // namespace llamarada::cpu
