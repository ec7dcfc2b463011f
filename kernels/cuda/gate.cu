#include "kernels/cuda/gate.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rows.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kThreads = 256;

// A thread for every eight hidden values.
__global__ void __launch_bounds__(kThreads)
    gate_rows(const Activations products, int run, int cols, Activation activation,
              const Activations hidden) {
  release_next_kernel();
  wait_for_previous_kernel();
  const int row = blockIdx.x;
  const int col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col >= cols) return;
  const int at = col + col / run * run;
  const float4 gates[2] = {load_four(products, row, at), load_four(products, row, at + 4)};
  const float4 ups[2] = {load_four(products, row, at + run),
                         load_four(products, row, at + run + 4)};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float4& g = gates[i];
    const float4& u = ups[i];
    store(hidden, row, col + 4 * i,
          float4{activate(activation, g.x) * u.x, activate(activation, g.y) * u.y,
                 activate(activation, g.z) * u.z, activate(activation, g.w) * u.w});
  }
}

}  // namespace

void gate(const Gpu& gpu, const Matrix& gate_up, const Activations& products, int n_rows,
          Activation activation, const Activations& hidden) {
  const int cols = gate_up.n_rows() / 2;
  launch<gate_rows>(gpu, {dim3(n_rows, ceil_div(cols, 8 * kThreads)), kThreads}, products,
                    gate_up.gate_run, cols, activation, hidden);
}

}  // namespace llamarada::cuda
