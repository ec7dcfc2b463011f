// Spreads a kernel's early loads over the time that it waits for the kernel before.
//
// Asked for all at once, they queue up for microseconds, and the running kernel's few urgent loads
// queue behind them. So they go at the memory's own rate.
#pragma once

#include "kernels/cuda/warp.cuh"

namespace llamarada::cuda {

// A warp cannot ask whether the kernel before has ended, only wait for it. So one warp never
// pauses, and tells the others.
class Pacer {
 public:
  // `barrier` is 8 bytes of shared memory. The whole block calls this, once.
  __device__ static void init(std::byte* barrier) {
    if (threadIdx.x == 0) barrier_init(shared_address(barrier), 1);
    __syncthreads();
  }

  __device__ Pacer(std::byte* barrier, bool tells)
      : barrier_(shared_address(barrier)), tells_(tells), due_(now_ns()) {}

  // Until `ns` after the last pause was due. False, and at once, if it is time to get to work.
  __device__ bool pause(int ns) {
    constexpr int kNapNs = 128;  // a wait on the barrier itself overruns by microseconds
    due_ += ns;
#if __CUDA_ARCH__ >= 900
    bool ended = tells_;
#else
    bool ended = true;  // kernels take turns
#endif
    while (!ended) {
      ended = barrier_has_passed(barrier_, 0);
      if (ended || static_cast<int>(due_ - now_ns()) <= 0) break;
      __nanosleep(kNapNs);
    }
    return __any_sync(kAllLanes, ended) == 0;
  }

  __device__ void wait() const {
    wait_for_previous_kernel();
    if (tells_ && lane_index() == 0 && !barrier_has_passed(barrier_, 0)) barrier_arrive(barrier_);
  }

 private:
  uint32_t barrier_;
  bool tells_;
  uint32_t due_;
};

}  // namespace llamarada::cuda
