// The chunk type of each layout.
#pragma once

#include <type_traits>

#include "kernels/cuda/chunk_bf12.cuh"
#include "kernels/cuda/chunk_coded.cuh"
#include "kernels/cuda/chunk_plain.cuh"

namespace llamarada::cuda {

// Calls `visit(std::type_identity<Chunk>)`, on the host or the device.
#pragma nv_exec_check_disable
template <class Visit>
LLAMARADA_SHARED void visit_chunk(Layout layout, const Visit& visit) {
  if (layout == Layout::kBf12) return visit(std::type_identity<Bf12Chunk>{});
  switch (static_cast<WeightType>(layout)) {
#define X(name)             \
  case WeightType::k##name: \
    return visit(std::type_identity<CodedChunk<Block##name>>{});
    LLAMARADA_BLOCK_TYPES(X)
    X(Int8)
#undef X
    case WeightType::kF32:
      return visit(std::type_identity<PlainChunk<float>>{});
    case WeightType::kF16:
      return visit(std::type_identity<PlainChunk<Half>>{});
    case WeightType::kBF16:
      return visit(std::type_identity<PlainChunk<Bfloat16>>{});
  }
}

}  // namespace llamarada::cuda
