#include "kernels/cuda/runtime.h"

#include "kernels/cuda/features.h"
#include "src/base/error.h"

namespace llamarada::cuda {
namespace {

int attribute(cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, 0), "reading the GPU's properties");
  return value;
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // lets later calls work, if the error allows it
  fail("the GPU failed while {}: {}; {}", action, cudaGetErrorString(status),
       status == cudaErrorMemoryAllocation ? "free some of its memory, or lower --context"
                                           : "try again, or use --device cpu");
}

void* allocate_on_device(int64_t bytes) {
  void* data = nullptr;
  if (bytes > 0) check(cudaMalloc(&data, bytes), "allocating memory");
  return data;
}

void* allocate_pinned(int64_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, bytes), "pinning host memory");
  return data;
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return Stream(stream);
}

void Gpu::copy(void* to, const void* from, int64_t bytes) const {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
}

void Gpu::clear(void* data, int64_t bytes) const {
  if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, stream), "clearing memory");
}

void Gpu::synchronize() const { check(cudaStreamSynchronize(stream), "running kernels"); }

Gpu current_gpu(cudaStream_t stream) {
  const int most = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int half = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / 2 -
                   attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  // Half of a small SM is too little for a ring, so there stages take turns.
  constexpr int kLeastForTwo = 96 << 10;
  return {.stream = stream,
          .n_sms = attribute(cudaDevAttrMultiProcessorCount),
          .max_shared = most,
          .stage_shared = half >= kLeastForTwo ? half : most,
          .l2_bytes = attribute(cudaDevAttrL2CacheSize),
          // In kHz, with two transfers a clock, and in bits.
          .bytes_per_ns = 2e-6F / 8 * attribute(cudaDevAttrMemoryClockRate) *
                          attribute(cudaDevAttrGlobalMemoryBusWidth),
          .warpgroups = has_warpgroups()};
}

std::string current_gpu_name() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "reading the GPU's properties");
  return properties.name;
}

int64_t free_gpu_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "counting free memory");
  return static_cast<int64_t>(free);
}

std::string why_kernels_cannot_run() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, any_kernel());
  cudaGetLastError();
  switch (status) {
    case cudaSuccess:
      return {};
    case cudaErrorInsufficientDriver:
      return formatted("no NVIDIA driver for CUDA {} is installed", CUDART_VERSION / 1000);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
      return formatted("this build has no code for the GPU, of compute capability {}.{}",
                       attribute(cudaDevAttrComputeCapabilityMajor),
                       attribute(cudaDevAttrComputeCapabilityMinor));
    default:
      return cudaGetErrorString(status);
  }
}

bool prepare_kernel(const Gpu& gpu, const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.max_shared - static_cast<int>(attributes.sharedSizeBytes)),
        "loading a kernel");
  // An SM must drain before it can divide its memory anew, so all kernels ask for one division.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "loading a kernel");
  return attributes.ptxVersion >= 90;
}

}  // namespace llamarada::cuda
