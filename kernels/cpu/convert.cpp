#include "kernels/cpu/convert.h"

#include <algorithm>

#include "kernels/cpu/quantise.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/vectorise.h"
#include "src/base/error.h"

namespace llamarada::cpu {
namespace {

template <IsBlock Block>
void decode(const Block* blocks, int64_t count, float* __restrict out) {
  for (const Block* block = blocks; block < blocks + count / Block::kSize; ++block) {
    for (int i = 0; i < Block::kSize; ++i) *out++ = block_weight(*block, i);
  }
}

void decode(const float* values, int64_t count, float* out) { std::copy_n(values, count, out); }

LLAMARADA_VECTORISED void decode(const Half* values, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = values[i].value();
}

LLAMARADA_VECTORISED void decode(const Bfloat16* values, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = values[i].value();
}

// Flat elements [first, first + count) of an int8 tensor.
void decode_int8(const Tensor& tensor, int64_t first, int64_t count, float* __restrict out) {
  const auto* levels = reinterpret_cast<const int8_t*>(tensor.data);
  for (int64_t i = first, group = first / tensor.group_size; i < first + count; ++group) {
    const int64_t end = std::min((group + 1) * tensor.group_size, first + count);
    for (; i < end; ++i) *out++ = static_cast<float>(levels[i]) * tensor.scales[group];
  }
}

LLAMARADA_VECTORISED void narrow_to_bf16(const float* values, int64_t count, Bfloat16* out) {
  for (int64_t i = 0; i < count; ++i) out[i].bits = Bfloat16::nearest(values[i]).bits;
}

template <IsBlock Block>
void quantise_row(const float* values, int64_t count, std::byte* out) {
  for (int64_t b = 0; b < count / Block::kSize; ++b) {
    quantise(values + b * Block::kSize, reinterpret_cast<Block*>(out)[b]);
  }
}

using Encode = void (*)(const float* values, int64_t count, std::byte* out);

Encode encoder_for(WeightType type) {
  switch (type) {
    case WeightType::kF32:
      return [](const float* values, int64_t count, std::byte* out) {
        std::memcpy(out, values, count * sizeof(float));
      };
    case WeightType::kBF16:
      return [](const float* values, int64_t count, std::byte* out) {
        narrow_to_bf16(values, count, reinterpret_cast<Bfloat16*>(out));
      };
    case WeightType::kQ8_0:
      return quantise_row<BlockQ8_0>;
    case WeightType::kQ4_K:
      return quantise_row<BlockQ4_K>;
    default:
      fail("weights cannot be converted to {}; choose bf16, q8_0 or q4_k", name_of(type));
  }
}

}  // namespace

void decode_columns(const Tensor& tensor, int64_t row, int64_t first, int64_t count, float* out) {
  visit_stored(tensor.type, [&]<class Stored>(std::type_identity<Stored>) {
    const int64_t flat = row * tensor.cols + first;
    const auto* stored = reinterpret_cast<const Stored*>(tensor.data);
    if constexpr (std::is_same_v<Stored, int8_t>) {
      decode_int8(tensor, flat, count, out);
    } else if constexpr (IsBlock<Stored>) {
      decode(stored + flat / Stored::kSize, count, out);
    } else {
      decode(stored + flat, count, out);
    }
  });
}

void convert_rows(const Tensor& tensor, int64_t first, int64_t count, WeightType type,
                  std::byte* out) {
  const Encode encode = encoder_for(type);
  if (tensor.cols % block_size(type) != 0) {
    fail("{} needs a width divisible by {}, not {}; choose another type", name_of(type),
         block_size(type), tensor.cols);
  }
  float* values = thread_scratch(tensor.cols);
  for (int64_t row = first; row < first + count; ++row, out += row_bytes(type, tensor.cols)) {
    decode_row(tensor, row, values);
    encode(values, tensor.cols, out);
  }
}

}  // namespace llamarada::cpu
