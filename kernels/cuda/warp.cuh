// A thread's place in its warp, and reductions over lanes.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/cuda/ptx.cuh"

namespace llamarada::cuda {

constexpr uint32_t kAllLanes = 0xffffffff;

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % 32); }

// The shuffle tells the compiler that all lanes agree, so that it can use uniform registers.
__device__ inline int warp_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / 32), 0);
}

// Combines each aligned run of kLanes lanes; all of them get the result.
template <int kLanes = 32, class T, class Combine>
__device__ inline T lanes_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <int kLanes = 32>
__device__ inline float lanes_sum(float value) {
  return lanes_reduce<kLanes>(value, [](float a, float b) { return a + b; });
}

template <int kLanes = 32>
__device__ inline float lanes_max(float value) {
  return lanes_reduce<kLanes>(value, [](float a, float b) { return fmaxf(a, b); });
}

// Every thread of the block gets the result. `scratch` is shared, with a value for each warp, and
// free again on return.
template <int kThreads, class T, class Combine>
__device__ inline T block_reduce(T value, Combine combine, T* scratch) {
  value = lanes_reduce(value, combine);
  if (lane_index() == 0) scratch[threadIdx.x / 32] = value;
  __syncthreads();
  value = lanes_reduce<kThreads / 32>(scratch[threadIdx.x % (kThreads / 32)], combine);
  __syncthreads();
  return value;
}

// Whether this block is the last of `n_blocks` to call this with `arrivals`. That block sees what
// the others wrote before their calls, and leaves the counter at 0 for the next launch.
__device__ inline bool is_last_to_arrive(unsigned* arrivals, unsigned n_blocks) {
  __syncthreads();
  const bool last = threadIdx.x == 0 && ordered_increment(arrivals, n_blocks - 1) == n_blocks - 1;
  return __syncthreads_or(last) != 0;
}

}  // namespace llamarada::cuda
