// RunningSoftmax with its two products by wgmma: four warps have a tile of queries each, and share
// a page of bfloat16 keys and values.
#pragma once

#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/warpgroup.cuh"

namespace llamarada::cuda {

template <class Tile>
class WarpgroupSoftmax : public RunningSoftmax<Tile, 1, kTilesInPage> {
 public:
  // The queries are read anew each time. Kept in registers from one call to the next, ptxas 13.0
  // lets the weights overwrite them.
  __device__ __forceinline__ void score(const QueryTile<Bfloat16, Tile::kDim>* queries,
                                        const Tile* keys) {
    multiply<KvHalf::kKeys, Tile::kDim / 16>(this->scores[0], keys, [&](int step) {
      return load_fragment(queries->steps[step][lane_index()]);
    });
  }

  __device__ __forceinline__ void accumulate(const Tile* values) {
    pin(this->sums[0]);
    multiply<KvHalf::kValues, kTilesInPage>(this->sums[0], values,
                                            [&](int step) { return this->weights(0, step); });
  }

 private:
  // Steps run along the keys' dimensions, or along the values' positions. Only values add to `c`.
  template <KvHalf kHalf, int kSteps, int kBatches, class FragmentAt>
  __device__ __forceinline__ static void multiply(float4 (&c)[kBatches], const Tile* page,
                                                  const FragmentAt& fragment_at) {
    constexpr bool kValues = kHalf == KvHalf::kValues;
    constexpr int kDims = sizeof(page->matrices[0][0]), kPositions = sizeof(page->matrices[0]);
    constexpr int kAlong = kValues ? kPositions : kDims, kAcross = kValues ? kDims : kPositions;
    uint4 a[kSteps];
#pragma unroll
    for (int i = 0; i < kSteps; ++i) a[i] = fragment_at(i).terms[0];
#pragma unroll
    for (int i = 0; i < kSteps; ++i) pin(a[i]);
    begin_products();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const uint64_t b = descriptor_of(shared_address(page), 2 * i * kAlong, kAlong, kAcross);
      wgmma<kValues>(c, a[i], b, kValues || i > 0);
    }
    end_products();
    wait_for_products<0>();
    pin(c);
  }
};

}  // namespace llamarada::cuda
