#include "kernels/cpu/embed.h"

#include "kernels/cpu/convert.h"

namespace llamarada::cpu {

void embed(const Tensor& table, std::span<const Row> rows, float scale, float* out) {
  for (const Row& row : rows) {
    decode_row(table, row.token, out);
    for (int64_t i = 0; i < table.cols; ++i) out[i] *= scale;
    out += table.cols;
  }
}

}  // namespace llamarada::cpu
