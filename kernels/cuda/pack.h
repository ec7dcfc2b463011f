// Turning rows as files store them into chunks.
#pragma once

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/runtime.h"

namespace llamarada::cuda {

// Consecutive rows in device memory, each an array of its layout's stored type.
struct StoredRows {
  const std::byte* data = nullptr;
  int count = 0;
};

struct PackJob {
  Segment segment;
  int cols = 0;
  int64_t row_bytes = 0;
  int first_tile = 0, n_tiles = 0;
  // With `second`, each tile takes eight rows of `first` and then eight of `second`.
  StoredRows first, second;
  // Layout::kBf12 only. The segment is of no use if the count ends at `overflow_capacity` or more.
  uint32_t overflow_capacity = 0;
  uint32_t* overflow_count = nullptr;
};

void pack(const Gpu& gpu, const PackJob& job);

}  // namespace llamarada::cuda
