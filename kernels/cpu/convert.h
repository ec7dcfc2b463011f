// Turning stored weights into floats, and into other weight types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

namespace llamarada::cpu {

// The exact values of one row. `out` is [tensor.cols].
void decode_row(const Tensor& tensor, int64_t row, float* out);

// Writes rows [first, first + count) as `type`, which is F32, BF16 or one that `--weights` can
// choose. `out` is [count, row_bytes(type, cols)]. Runs on the calling thread.
void convert_rows(const Tensor& tensor, int64_t first, int64_t count, WeightType type,
                  std::byte* out);

}  // namespace llamarada::cpu
