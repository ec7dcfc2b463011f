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

// The value that a lane has, counted within each aligned run of kLanes.
template <int kLanes = 32>
__device__ inline float2 from_lane(const float2& two, int lane) {
  return {__shfl_sync(kAllLanes, two.x, lane, kLanes), __shfl_sync(kAllLanes, two.y, lane, kLanes)};
}

__device__ inline float4 from_lane(const float4& four, int lane) {
  const float2 first = from_lane(float2{four.x, four.y}, lane);
  const float2 last = from_lane(float2{four.z, four.w}, lane);
  return {first.x, first.y, last.x, last.y};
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

// All of a block's threads have done with a slot that one warp fills again. Only that warp `waits`,
// so the warps drift apart, and some have the tensor cores while others do the rest.
__device__ inline void release_slot(bool waits, int barrier, int n_threads) {
  waits ? wait_for_signal(barrier, n_threads) : signal(barrier, n_threads);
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
