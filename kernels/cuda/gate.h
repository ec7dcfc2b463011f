// The gated activation, where no matvec can carry it.
#pragma once

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"
#include "kernels/step.h"

namespace llamarada::cuda {

// hidden = activate(gate) * up, where `products` is [n_rows, gate_up.n_rows()].
void gate(const Gpu& gpu, const Matrix& gate_up, const Activations& products, int n_rows,
          Activation activation, const Activations& hidden);

}  // namespace llamarada::cuda
