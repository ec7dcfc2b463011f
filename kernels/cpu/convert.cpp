#include "kernels/cpu/convert.h"

#include <vector>

#include "src/base/error.h"

namespace llamarada::cpu {

void decode_row(const Tensor& tensor, int64_t row, float* out) {
  visit_stored(tensor.type, [&]<class Stored>(std::type_identity<Stored>) {
    const auto* stored = reinterpret_cast<const Stored*>(tensor.row(row));
    for (int64_t i = 0; i < tensor.cols; ++i) {
      if constexpr (IsBlock<Stored>) {
        out[i] = block_weight(stored[i / Stored::kSize], static_cast<int>(i % Stored::kSize));
      } else if constexpr (std::is_same_v<Stored, int8_t>) {
        const float scale = tensor.scales[(row * tensor.cols + i) / tensor.group_size];
        out[i] = static_cast<float>(stored[i]) * scale;
      } else if constexpr (std::is_same_v<Stored, float>) {
        out[i] = stored[i];
      } else {
        out[i] = stored[i].value();
      }
    }
  });
}

void convert_rows(const Tensor& tensor, int64_t first, int64_t count, WeightType type,
                  std::byte* out) {
  std::vector<float> values(tensor.cols);
  for (int64_t row = first; row < first + count; ++row, out += row_bytes(type, tensor.cols)) {
    decode_row(tensor, row, values.data());
    if (type == WeightType::kF32) {
      std::memcpy(out, values.data(), values.size() * sizeof(float));
    } else if (type == WeightType::kBF16) {
      for (int64_t i = 0; i < tensor.cols; ++i) {
        reinterpret_cast<Bfloat16*>(out)[i] = Bfloat16::nearest(values[i]);
      }
    } else {
      fail("weights cannot be converted to {}; choose another type", name_of(type));
    }
  }
}

}  // namespace llamarada::cpu
