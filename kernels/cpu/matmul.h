// The product of a weight matrix with a step's rows.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/tensor.h"

namespace llamarada::cpu {

// Each includes those before it.
enum class Instructions : uint8_t { kPlain, kAvx2, kAvx512 };

Instructions best_instructions();

// out[r, i] = dot(weights[i], x[r]) in float32, on the weights' exact values. `x` is [n_rows, cols]
// and `out` is [n_rows, rows]. A row's bits depend neither on n_rows nor on the thread count.
// `parts` are stacked by rows, and may differ in type.
void matmul(std::span<const Tensor> parts, const float* x, int n_rows, float* out,
            Instructions instructions = best_instructions());

}  // namespace llamarada::cpu
