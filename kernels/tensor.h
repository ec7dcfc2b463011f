// Weight types, and views of matrices as files store them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "kernels/blocks.h"

// Every quantised type: X(name), with its struct Block<name> in blocks.h.
#define LLAMARADA_BLOCK_TYPES(X) \
  X(Q4_0)                        \
  X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_NL) X(IQ4_XS)

namespace llamarada {

enum class WeightType : uint8_t {
  kF32,
  kF16,
  kBF16,
  kInt8,  // llama2.c's version 2: the scales lie apart, see Tensor
#define X(name) k##name,
  LLAMARADA_BLOCK_TYPES(X)
#undef X
};

// Calls `visit(std::type_identity<Stored>)` with what an array of this type is made of: float,
// Half, Bfloat16, int8_t or a block.
template <class Visit>
decltype(auto) visit_stored(WeightType type, const Visit& visit) {
  switch (type) {
#define X(name)             \
  case WeightType::k##name: \
    return visit(std::type_identity<Block##name>{});
    LLAMARADA_BLOCK_TYPES(X)
#undef X
    case WeightType::kF16:
      return visit(std::type_identity<Half>{});
    case WeightType::kBF16:
      return visit(std::type_identity<Bfloat16>{});
    case WeightType::kInt8:
      return visit(std::type_identity<int8_t>{});
    case WeightType::kF32:
      break;
  }
  return visit(std::type_identity<float>{});
}

template <class Stored>
concept IsBlock = requires { Stored::kGroup; };

std::string_view name_of(WeightType type);  // as GGUF spells it: "F32", "Q4_K"
int block_size(WeightType type);            // weights; a row holds a whole number of blocks
int64_t row_bytes(WeightType type, int64_t cols);

// A row-major matrix [rows, cols] in memory that someone else owns. `data` is aligned for its type.
struct Tensor {
  WeightType type = WeightType::kF32;
  int64_t rows = 0, cols = 0;
  const std::byte* data = nullptr;
  // kInt8 only: flat element i is data[i] * scales[i / group_size], and a group may span two rows.
  const float* scales = nullptr;
  int group_size = 0;

  const std::byte* row(int64_t index) const { return data + index * row_bytes(type, cols); }
  int64_t bytes() const;  // scales included
};

}  // namespace llamarada
