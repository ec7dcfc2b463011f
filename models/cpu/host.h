// The machine that the CPU back end runs on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace llamarada::cpu {

// Memory that can be taken without swapping, within any container's limit.
int64_t free_host_bytes();

// Physical cores that this process may use, within any container's quota and OMP_NUM_THREADS.
int count_cores();

// Times a read of more memory than the caches hold, in bytes a second.
double measure_host_read_limit(int n_threads);

// Zeroed, page-aligned memory that takes no room until it is written.
class HostMemory {
 public:
  explicit HostMemory(int64_t bytes);

  template <class T>
  T* as() const {
    return static_cast<T*>(data_.get());
  }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* data) const;
  };
  std::unique_ptr<void, Unmap> data_;
};

}  // namespace llamarada::cpu
