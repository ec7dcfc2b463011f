// Turning stored weights into floats, and into other weight types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

namespace llamarada::cpu {

// The exact values of columns [first, first + count) of a row, which cover whole blocks.
void decode_columns(const Tensor& tensor, int64_t row, int64_t first, int64_t count, float* out);

// `out` is [tensor.cols].
inline void decode_row(const Tensor& tensor, int64_t row, float* out) {
  decode_columns(tensor, row, 0, tensor.cols, out);
}

// Writes rows [first, first + count) as `type`, which is F32, BF16, Q8_0 or Q4_K; throws Error for
// others, and for a width of no whole number of blocks. `out` is [count, row_bytes(type, cols)].
// Runs on the calling thread.
void convert_rows(const Tensor& tensor, int64_t first, int64_t count, WeightType type,
                  std::byte* out);

}  // namespace llamarada::cpu
