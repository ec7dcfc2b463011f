// Launching kernels in a chain.
//
// With programmatic dependent launch a kernel starts while the one before it still runs. Each
// kernel calls release_next_kernel() at once, loads what no kernel writes (weights, mostly), and
// then calls wait_for_previous_kernel() before it touches anything else.
#pragma once

#include "kernels/cuda/runtime.h"

namespace llamarada::cuda {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

// For __launch_bounds__. Before sm_90, and in the small SMs of sm_120, stages cannot overlap, and
// each may take all the registers.
#if __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200
constexpr int kStagesOnSm = 2;
#else
constexpr int kStagesOnSm = 1;
#endif

inline Grid stage_grid(const Gpu& gpu) {
  return {dim3(gpu.n_sms), kStageThreads, gpu.stage_shared};
}

template <auto kKernel, class... Arguments>
void launch(const Gpu& gpu, const Grid& grid, const Arguments&... arguments) {
  static const bool can_wait = prepare_kernel(gpu, reinterpret_cast<const void*>(kKernel));
  cudaLaunchAttribute early_start{};
  early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                  .stream = gpu.stream,
                                  .attrs = &early_start,
                                  .numAttrs = gpu.pdl && can_wait ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kKernel, arguments...), "launching a kernel");
}

// For a kernel that must not start before all earlier work has ended.
inline Gpu in_order(Gpu gpu) {
  gpu.pdl = false;
  return gpu;
}

}  // namespace llamarada::cuda
