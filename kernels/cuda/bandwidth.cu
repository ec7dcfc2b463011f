#include <algorithm>
#include <array>
#include <chrono>

#include "kernels/cuda/bandwidth.h"
#include "kernels/cuda/launch.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kThreads = 256, kLoads = 8;
constexpr int64_t kBlockBytes = kThreads * kLoads * sizeof(uint4);

// The memory holds zeros, so nothing is written; the compiler cannot know.
__global__ void __launch_bounds__(kThreads) read_all(uint4* data) {
  data += int64_t{blockIdx.x} * kThreads * kLoads + threadIdx.x;
  uint32_t any = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const uint4 v = __ldcs(data + i * kThreads);
    any |= v.x | v.y | v.z | v.w;
  }
  if (any != 0) data->x = 0;
}

}  // namespace

double measure_read_limit(const Gpu& gpu) {
  const int64_t n_blocks = std::min(int64_t{4} << 30, free_gpu_bytes() / 2) / kBlockBytes;
  const auto data = gpu.zeros<uint4>(n_blocks * kThreads * kLoads);
  constexpr int kReads = 4;
  std::array<double, 5> seconds{};
  for (double& taken : seconds) {
    gpu.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kReads; ++i) {
      launch<read_all>(in_order(gpu), {dim3(n_blocks), kThreads}, data.get());
    }
    gpu.synchronize();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return static_cast<double>(kReads * n_blocks * kBlockBytes) / seconds[seconds.size() / 2];
}

}  // namespace llamarada::cuda
