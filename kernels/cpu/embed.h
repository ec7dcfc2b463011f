// Looking tokens up in the embedding.
#pragma once

#include <span>

#include "kernels/step.h"
#include "kernels/tensor.h"

namespace llamarada::cpu {

// out = table[token] * scale. `out` is [rows.size(), table.cols].
void embed(const Tensor& table, std::span<const Row> rows, float scale, float* out);

}  // namespace llamarada::cpu
