// Spreads a kernel's early loads over the time that it waits for the kernel before.
//
// Asked for all at once, they queue up for microseconds, and the running kernel's few urgent loads
// queue behind them. So they go at the memory's own rate.
#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/cuda/warp.cuh"

namespace llamarada::cuda {

// A warp cannot ask whether the kernel before has ended, only wait for it. So the last warp never
// pauses, and tells the others.
class Pacer {
 public:
  // The whole block calls this. `barrier` is 8 bytes of shared memory.
  __device__ Pacer(std::byte* barrier, int warp)
      : barrier_(shared_address(barrier)), tells_(warp == kStageWarps - 1), due_(now_ns()) {
    if (threadIdx.x == 0) barrier_init(barrier_, 1);
    __syncthreads();
  }

  // Until `ns` after the last pause was due. False, and at once, if it is time to get to work.
  __device__ bool pause(int ns) {
    due_ += ns;
    bool ended = tells_;
    while (!ended) {
      const int left = static_cast<int>(due_ - now_ns());
      ended = barrier_passes_within(barrier_, max(left, 1));
      if (left <= 0) break;
    }
    return __any_sync(kAllLanes, ended) == 0;
  }

  // Once.
  __device__ void wait() const {
    wait_for_previous_kernel();
    if (tells_ && lane_index() == 0) barrier_arrive(barrier_);
  }

 private:
  uint32_t barrier_;
  bool tells_;
  uint32_t due_;
};

}  // namespace llamarada::cuda
