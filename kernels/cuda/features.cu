#include "kernels/cuda/features.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/warpgroup.cuh"

namespace llamarada::cuda {
namespace {

__device__ bool device_has_warpgroups = kHasWarpgroups;

__global__ void do_nothing() {}

}  // namespace

const void* any_kernel() { return reinterpret_cast<const void*>(do_nothing); }

bool has_warpgroups() {
  bool found = false;
  check(cudaMemcpyFromSymbol(&found, device_has_warpgroups, sizeof(found)), "loading a kernel");
  return found;
}

}  // namespace llamarada::cuda
