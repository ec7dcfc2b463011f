// Finding, without a sort, the value at which items' weights, largest value first, reach a sum.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/warp.cuh"

namespace llamarada::cuda {

constexpr int kBins = 1024, kBinThreads = 512, kBinsEach = kBins / kBinThreads;

// Unsigned integers in the order of their floats.
__device__ inline uint32_t key_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // no minus zero
  return bits ^ (bits >> 31 != 0 ? 0xffffffff : 0x80000000);
}

__device__ inline float value_of_key(uint32_t key) {
  return __uint_as_float(key ^ (key >> 31 != 0 ? 0x80000000 : 0xffffffff));
}

// The first bin with which the running sum reaches what is needed, and what that bin must add.
struct Crossing {
  int bin;
  uint64_t needed;
};

// Lives in shared memory. All kBinThreads threads of a block call each function but add.
struct Histogram {
  using Scan = cub::BlockScan<uint64_t, kBinThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  // Shared memory has no native 64-bit addition, so the halves are added apart.
  uint32_t low[kBins], high[kBins];
  Scan::TempStorage scan;
  Crossing found;
  uint32_t scratch[kBinThreads / 32];

  __device__ void clear() {
    for (int bin = threadIdx.x; bin < kBins; bin += kBinThreads) low[bin] = high[bin] = 0;
    __syncthreads();
  }

  __device__ void add(int bin, uint64_t weight) {
    if (weight == 0) return;
    const auto low_half = static_cast<uint32_t>(weight);
    const uint32_t carry = atomicAdd(&low[bin], low_half) > ~low_half ? 1 : 0;
    const uint32_t high_half = static_cast<uint32_t>(weight >> 32) + carry;
    if (high_half != 0) atomicAdd(&high[bin], high_half);
  }

  __device__ uint64_t operator[](int bin) const { return uint64_t{high[bin]} << 32 | low[bin]; }

  // `needed_of(total)` is from 1 to the total of `bins`.
  template <class Bins, class NeededOf>
  __device__ Crossing find(const Bins& bins, const NeededOf& needed_of) {
    uint64_t weights[kBinsEach];
    uint64_t before[kBinsEach];
    uint64_t total = 0;
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) weights[i] = bins[kBinsEach * threadIdx.x + i];
    Scan(scan).ExclusiveSum(weights, before, total);
    const uint64_t needed = needed_of(total);
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) {
      if (before[i] < needed && needed <= before[i] + weights[i]) {
        found = {static_cast<int>(kBinsEach * threadIdx.x + i), needed - before[i]};
      }
    }
    __syncthreads();
    return found;
  }

  // The largest key such that the items at or above it weigh `needed_of(total)`. Items below
  // `lowest` do not count. Each pass narrows the range of keys by a factor of kBins.
  template <class KeyAt, class WeightOf, class NeededOf>
  __device__ uint32_t threshold(int count, uint32_t lowest, const KeyAt& key_at,
                                const WeightOf& weight_of_key, const NeededOf& needed_of) {
    uint32_t top = 0;
    uint32_t bottom = ~0U;
    for (int i = threadIdx.x; i < count; i += kBinThreads) {
      top = max(top, key_at(i));
      bottom = min(bottom, key_at(i));
    }
    const auto larger = [](uint32_t a, uint32_t b) { return max(a, b); };
    top = block_reduce<kBinThreads>(top, larger, scratch);
    uint32_t width = top - max(lowest, ~block_reduce<kBinThreads>(~bottom, larger, scratch));

    for (uint64_t needed = 0; width > 0;) {
      const int shift = max(32 - __clz(width) - (31 - __clz(kBins)), 0);
      clear();
      for (int i = threadIdx.x; i < count; i += kBinThreads) {
        const uint32_t key = key_at(i);
        if (key <= top && top - key <= width) add((top - key) >> shift, weight_of_key(key));
      }
      __syncthreads();
      const Crossing crossing =
          find(*this, [&](uint64_t total) { return needed != 0 ? needed : needed_of(total); });
      const uint32_t skipped = static_cast<uint32_t>(crossing.bin) << shift;
      top -= skipped;
      width = min(width - skipped, (1U << shift) - 1);
      needed = crossing.needed;
    }
    return top;
  }
};

}  // namespace llamarada::cuda
