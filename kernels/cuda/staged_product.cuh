// A warpgroup's product of four chunks with many rows, which it shares in shared memory. The bits
// are those of chunk_product.cuh.
#pragma once

#include "kernels/cuda/chunk_product.cuh"
#include "kernels/cuda/warpgroup.cuh"

namespace llamarada::cuda {

// Where a step starts in the first of `n_rows` staged rows, before the swizzle.
__device__ inline int step_offset(int n_rows, int step) {
  return step / kPanelSteps * n_rows * kLineBytes + step % kPanelSteps * 32;
}

// A chunk's columns of kRows rows, as panels, prepared as RowColumns does. The sums of a scaled
// chunk's groups follow, as two more steps for each octet. Rows past the step's hold anything,
// which reaches only their own columns of C.
template <class Chunk, int kRows>
struct StagedRows {
  using Sums = float4[kRows / 8];

  Bfloat16 values[staged_bytes(kRows, Chunk::kCols) / 2];

  __device__ float value(int batch, int row, int col) const {
    const uint32_t at = swizzled(step_offset(kRows, col / 16) + row * kLineBytes + col % 16 * 2);
    return (values + at / 2)[8 * kPanelCols * batch].value();
  }

  // Starts product = the sum of a[i] * B, where each has kTermsB steps of B from `first_step` on.
  template <int kTermsB, int kTermsA, int kCount>
  __device__ void start(Sums& product, FragmentA<kTermsA> (&a)[kCount], int first_step) const {
#pragma unroll
    for (int i = 0; i < kCount * kTermsA; ++i) pin(a[i / kTermsA].terms[i % kTermsA]);
    begin_products();
    bool adds = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      for_each_term_pair<kTermsA, kTermsB>([&](int of_a, int of_b) {
        warpgroup_mma(product, a[i].terms[of_a], shared_address(values),
                      step_offset(kRows, first_step + kTermsB * i + of_b), adds);
        adds = true;
      });
    }
    end_products();
  }

  // sums += chunk * rows. Each group's product is scaled while the next is under way.
  __device__ __forceinline__ void multiply(Sums& sums, const typename Chunk::Lane& lane) const {
    using Order = GroupOrder<Chunk>;
    Sums products[2];
    const auto start_turn = [&](int turn) {
      if (turn < Order::kTurns) {
        const int first = Order::group(turn) * Order::kSteps;
        decltype(lane.levels(0)) a[Order::kSteps];
#pragma unroll
        for (int i = 0; i < Order::kSteps; ++i) a[i] = lane.levels(first + i);
        start<1>(products[turn % 2], a, first);
      } else if constexpr (Chunk::kScaled) {
        decltype(lane.offsets(0)) a[Chunk::kOctets];
#pragma unroll
        for (int i = 0; i < Chunk::kOctets; ++i) a[i] = lane.offsets(i);
        start<2>(products[turn % 2], a, Chunk::kCols / 16);
      }
    };

    start_turn(0);
#pragma unroll
    for (int turn = 0; turn < Order::kTurns; ++turn) {
      start_turn(turn + 1);
      const float2 scale = Order::scale(lane, turn);
      turn + 1 < Order::kTurns || Chunk::kScaled ? wait_for_products<1>() : wait_for_products<0>();
      pin(products[turn % 2]);
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) Order::add(sums[i], scale, products[turn % 2][i]);
    }
    if constexpr (Chunk::kScaled) {
      wait_for_products<0>();
      pin(products[0]);
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) add_scaled(sums[i], lane.offset_scale(), products[0][i]);
    }
  }
};

}  // namespace llamarada::cuda
