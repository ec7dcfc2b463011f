// Views of a step's activations in device memory, a row for each token.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/portable.h"

namespace llamarada::cuda {

// Kernels read whole chunks of columns, so strides are multiples of this. In the input of a
// product or a norm, the columns past a row's end hold zeros.
constexpr int kColumnPadding = 256;

constexpr int padded_stride(int cols) { return round_up(cols, kColumnPadding); }

// In shared memory, rows of bfloat16 are cut into lines; see warpgroup.cuh.
constexpr int kPanelCols = 64, kLineBytes = 2 * kPanelCols;

struct Floats {
  float* data = nullptr;
  int stride = 0;

  LLAMARADA_SHARED float* row(int index) const { return data + int64_t{index} * stride; }
};

// What matrices are multiplied by: bfloat16, or float32 for a model that is float32 throughout.
struct Activations {
  std::byte* data = nullptr;
  int stride = 0;
  bool float32 = false;

  LLAMARADA_SHARED int value_bytes() const { return float32 ? 4 : 2; }

  template <class Value = std::byte>
  LLAMARADA_SHARED Value* row(int index) const {
    return reinterpret_cast<Value*>(data + int64_t{index} * stride * value_bytes());
  }
};

inline Activations as_activations(const Floats& view) {
  return {reinterpret_cast<std::byte*>(view.data), view.stride, true};
}

inline Floats from_row(const Floats& view, int first) {
  return {view.data != nullptr ? view.row(first) : nullptr, view.stride};
}

inline Activations from_row(const Activations& view, int first) {
  return {view.data != nullptr ? view.row(first) : nullptr, view.stride, view.float32};
}

}  // namespace llamarada::cuda
