#include "kernels/tensor.h"

namespace llamarada {

std::string_view name_of(WeightType type) {
#define X(name) #name,
  constexpr std::string_view kNames[] = {"F32", "F16", "BF16", "int8", LLAMARADA_BLOCK_TYPES(X)};
#undef X
  return kNames[static_cast<int>(type)];
}

int block_size(WeightType type) {
  return visit_stored(type, []<class Stored>(std::type_identity<Stored>) {
    if constexpr (IsBlock<Stored>) {
      return Stored::kSize;
    } else {
      return 1;
    }
  });
}

int64_t row_bytes(WeightType type, int64_t cols) {
  const int64_t block_bytes = visit_stored(
      type, []<class Stored>(std::type_identity<Stored>) { return int{sizeof(Stored)}; });
  return cols / block_size(type) * block_bytes;
}

int64_t Tensor::bytes() const {
  const int64_t n_scales = type == WeightType::kInt8 ? rows * cols / group_size : 0;
  return rows * row_bytes(type, cols) + n_scales * int64_t{sizeof(float)};
}

}  // namespace llamarada
