// Streaming weights from a file's mapping into chunks on the GPU.
#pragma once

#include <functional>
#include <span>

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/runtime.h"
#include "models/weights.h"

namespace llamarada::cuda {

struct Upload {
  enum Result : uint8_t { kExact, kNotBfloat16, kTooManyEscapes };

  Segment* segment = nullptr;  // with its memory
  const MatrixPart* first = nullptr;
  const MatrixPart* second = nullptr;  // shares each tile with `first`, or null
  WeightType sent_as{};
  uint32_t overflow_capacity = 0;
  Result result = kExact;

  int cols() const { return static_cast<int>(first->stored.cols); }
};

// Whether these rows of a float32 tensor have nothing in their low halves.
bool is_bfloat16(const Tensor& tensor, int64_t first_row, int64_t n_rows);

// Sets each upload's result. Several threads each copy or convert a few megabytes at a time into
// pinned memory, send them, and pack them there. `on_progress` runs on the calling thread.
void run_uploads(const Gpu& gpu, std::span<Upload* const> uploads,
                 const std::function<void(int64_t done, int64_t total)>& on_progress);

}  // namespace llamarada::cuda
