// The keys or the values of one KV head at 16 positions, laid out for the tensor cores.
//
// Each step of 16 dimensions is two B fragments, which a lane reads with one load: for keys, of
// positions 0 to 7 and 8 to 15; for values, of the step's first and last eight dimensions.
#pragma once

#include <type_traits>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/rows.cuh"

namespace llamarada::cuda {

constexpr int kTilePositions = 16, kTilesInPage = kPageSize / kTilePositions;

enum class KvHalf : uint8_t { kKeys, kValues };

// One head in a warp's registers: lane l has dimensions l, l + 32 and so on.
template <int kDim>
struct Head {
  float values[kDim / 32];
};

// Where an element of a step lies in a FloatTile or a Q8Tile: in which lane, and which of its
// eight.
struct Place {
  int lane, index;
};

__device__ inline Place place_of(KvHalf half, int position, int dim) {
  const int n = half == KvHalf::kKeys ? position : dim % 16;
  const int k = half == KvHalf::kKeys ? dim % 16 : position;
  return {n % 8 * 4 + k % 8 / 2, n / 8 * 4 + k / 8 * 2 + k % 2};
}

// In the [8, 8] matrices that both ldmatrix and wgmma read.
template <int kHeadDim>
struct alignas(16) Bfloat16Tile {
  using Query = Bfloat16;
  static constexpr int kDim = kHeadDim;

  Bfloat16 matrices[2][kDim / 8][8][8];  // [position / 8, dim / 8, position % 8, dim % 8]

  __device__ void store(KvHalf /*half*/, unsigned position, const Head<kDim>& head) {
    const unsigned lane = fresh_lane_index();
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      assign(matrices[position / 8][4 * i + lane / 8][position % 8][lane % 8], head.values[i]);
    }
  }

  // Of a tile in shared memory. x and y are the first fragment, z and w the second.
  __device__ FragmentA<1> fragments(KvHalf half, int step) const {
    const int n = lane_index() / 16;
    const int k = lane_index() / 8 % 2;
    const auto row_of = [&](int positions, int dims) {
      return shared_address(matrices[positions][2 * step + dims][lane_index() % 8]);
    };
    return {half == KvHalf::kKeys ? load_matrices(row_of(n, k)) : load_transposed(row_of(k, n))};
  }
};

template <int kHeadDim>
struct FloatTile {
  using Query = float;
  static constexpr int kDim = kHeadDim;

  LaneValues<float> steps[kDim / 16][32];

  __device__ void store(KvHalf half, int position, const Head<kDim>& head) {
    const unsigned lane = fresh_lane_index();
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const int dim = 32 * i + lane;
      const Place place = place_of(half, position, dim);
      assign(steps[dim / 16][place.lane].values[place.index], head.values[i]);
    }
  }

  __device__ auto fragments(KvHalf /*half*/, int step) const {
    return load_fragment(steps[step][lane_index()]);
  }
};

// Every 32 dimensions of a position have a scale, the nearest bfloat16 to max|x| / 127.
template <int kHeadDim>
struct alignas(16) Q8Tile {
  using Query = Bfloat16;
  static constexpr int kDim = kHeadDim, kZero = 128;

  uint8_t codes[kDim / 16][32][8];
  Bfloat16 scales[kDim / 32][kTilePositions];  // over kLevelUnit

  __device__ void store(KvHalf half, int position, const Head<kDim>& head) {
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const float value = head.values[i];
      // As integers, sizes keep a NaN, which must reach the logits.
      const float largest =
          __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fabsf(value))));
      const float scale = Bfloat16::nearest(largest / 127).value();
      const int level = scale > 0 ? max(-127, min(127, __float2int_rn(value / scale))) : 0;
      const int dim = 32 * i + lane_index();
      const Place place = place_of(half, position, dim);
      codes[dim / 16][place.lane][place.index] = level + kZero;
      if (lane_index() == 0) assign(scales[i][position], scale / kLevelUnit);
    }
  }

  __device__ FragmentA<1> fragments(KvHalf half, int step) const {
    const uint2 bytes = *reinterpret_cast<const uint2*>(codes[step][lane_index()]);
    const auto pair = [&](uint32_t word, int selector, uint32_t scale) {
      return bf16x2_multiply(levels_of(permute_bytes(word, 0, selector)), scale);
    };
    const Bfloat16* of = scales[step / 2];
    if (half == KvHalf::kKeys) {
      const uint32_t first = of[quad_index()].bits * 0x10001U;
      const uint32_t second = of[quad_index() + 8].bits * 0x10001U;
      return {uint4{pair(bytes.x, 0x4140, first), pair(bytes.x, 0x4342, first),
                    pair(bytes.y, 0x4140, second), pair(bytes.y, 0x4342, second)}};
    }
    const uint32_t early = reinterpret_cast<const uint32_t*>(of)[lane_in_quad()];
    const uint32_t late = reinterpret_cast<const uint32_t*>(of)[lane_in_quad() + 4];
    return {uint4{pair(bytes.x, 0x4140, early), pair(bytes.x, 0x4342, late),
                  pair(bytes.y, 0x4140, early), pair(bytes.y, 0x4342, late)}};
  }
};

// `tile` holds positions from 16 * `tile`.
__device__ inline int32_t page_of(const KvCache& cache, int slot, int tile) {
  return cache.page_tables[slot * cache.table_size + tile / kTilesInPage];
}

// The tile of values lies kTilesInPage on.
template <class Tile>
__device__ inline Tile* key_tile_in(const KvCache& cache, int64_t page, int kv_head, int tile) {
  return reinterpret_cast<Tile*>(cache.pages) +
         ((page * cache.n_kv_heads + kv_head) * 2 * kTilesInPage + tile % kTilesInPage);
}

template <class Tile>
__device__ inline Tile* key_tile(const KvCache& cache, int slot, int kv_head, int tile) {
  return key_tile_in<Tile>(cache, page_of(cache, slot, tile), kv_head, tile);
}

template <class Tile>
__device__ inline auto* query_at(const Attention& attention, int64_t row, int head) {
  return reinterpret_cast<typename Tile::Query*>(attention.queries) +
         (row * attention.n_heads + head) * Tile::kDim;
}

// Calls `visit(std::type_identity<Tile>)` with the cache's tile type.
template <class Visit>
void visit_tile(const KvCache& cache, const Visit& visit) {
  const auto with_dim = [&]<int kDim>() {
    if (padded_head_dim(cache.head_dim) != kDim) return;
    switch (cache.format) {
      case KvFormat::kBfloat16:
        return visit(std::type_identity<Bfloat16Tile<kDim>>{});
      case KvFormat::kFloat32:
        return visit(std::type_identity<FloatTile<kDim>>{});
      case KvFormat::kQ8:
        return visit(std::type_identity<Q8Tile<kDim>>{});
    }
  };
  with_dim.template operator()<64>();
  with_dim.template operator()<96>();
  with_dim.template operator()<128>();
  with_dim.template operator()<kMaxHeadDim>();
}

}  // namespace llamarada::cuda
