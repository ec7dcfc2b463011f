// The CUDA runtime as the kernels and their callers use it: errors, memory and the device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace llamarada::cuda {

// Throws Error, naming the action, unless `status` is success.
void check(cudaError_t status, const char* action);

// A handle of the runtime, and the call that frees it.
template <auto kRelease>
struct Release {
  void operator()(auto* handle) const { kRelease(handle); }
};
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

template <class T>
using DeviceArray = Owned<T*, cudaFree>;
template <class T>
using PinnedArray = Owned<T*, cudaFreeHost>;  // kernels can reach it too, by the same address
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;

void* allocate_on_device(int64_t bytes);
void* allocate_pinned(int64_t bytes);
Stream make_stream();

template <class T>
DeviceArray<T> device_array(int64_t count) {
  return DeviceArray<T>(static_cast<T*>(allocate_on_device(count * sizeof(T))));
}

template <class T>
PinnedArray<T> pinned_array(int64_t count) {
  return PinnedArray<T>(static_cast<T*>(allocate_pinned(count * sizeof(T))));
}

// A stage of a decode step has one block on each SM, and takes half of it. Stage n + 1 then waits
// beside stage n, and each block of stage n + 2 lands where one of stage n has left. With smaller
// blocks, two of one stage could land on one SM.
constexpr int kStageWarps = 8, kStageThreads = kStageWarps * 32;
constexpr int kMaxRingSlots = 8;  // see ring.cuh

// Where and how kernels are launched.
struct Gpu {
  cudaStream_t stream = nullptr;
  int n_sms = 0;
  // Shared memory of a block, in bytes: the most, and what a stage of a decode step takes.
  int max_shared = 0, stage_shared = 0;
  int l2_bytes = 0;
  float bytes_per_ns = 0;   // that its memory can deliver at most
  bool warpgroups = false;  // the device and the build have wgmma
  bool pdl = true;          // programmatic dependent launch, where the device and the build have it

  // What memory takes to deliver that many bytes: in all, or to each warp of a stage.
  int ns_for(int64_t bytes) const {
    return static_cast<int>(static_cast<float>(bytes) / bytes_per_ns);
  }
  int ns_for_each_warp(int bytes) const { return ns_for(int64_t{bytes} * n_sms * kStageWarps); }

  // Both are queued on the stream. Host memory that is not pinned is free again on return.
  void copy(void* to, const void* from, int64_t bytes) const;
  void clear(void* data, int64_t bytes) const;
  void synchronize() const;

  template <class T>
  DeviceArray<T> zeros(int64_t count) const {
    auto array = device_array<T>(count);
    clear(array.get(), count * sizeof(T));
    return array;
  }

  template <class T>
  DeviceArray<T> upload(std::span<const T> values) const {
    auto array = device_array<T>(values.size());
    copy(array.get(), values.data(), values.size_bytes());
    return array;
  }
};

// The current device, launching on `stream`.
Gpu current_gpu(cudaStream_t stream);
std::string current_gpu_name();
int64_t free_gpu_bytes();

// Why kernels cannot run here; empty when they can.
std::string why_kernels_cannot_run();

// Readies a kernel for `Gpu::max_shared`, and says whether its code can wait on the kernel before.
bool prepare_kernel(const Gpu& gpu, const void* kernel);

}  // namespace llamarada::cuda
