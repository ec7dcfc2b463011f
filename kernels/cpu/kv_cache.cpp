#include "kernels/cpu/kv_cache.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/vectorise.h"

namespace llamarada::cpu {
namespace {

constexpr int kGroup = 32;  // values that share a scale

struct Tile {
  std::byte* bytes;
  int64_t head_dim;

  float* floats() const { return reinterpret_cast<float*>(bytes); }
  int8_t* levels() const { return reinterpret_cast<int8_t*>(bytes); }
  // [kPageSize], for the group that holds value `i` of the head.
  Bfloat16* scales(int64_t i) const {
    return reinterpret_cast<Bfloat16*>(bytes + kPageSize * head_dim) + i / kGroup * kPageSize;
  }
};

Tile find_tile(const KvCache& cache, int64_t slot, int entry, int kv_head, KvHalf half) {
  const int32_t page = cache.page_tables[slot * cache.table_size + entry];
  const int index = kv_head * 2 + static_cast<int>(half);
  return {cache.data + page * cache.page_stride + index * cache.tile_bytes(), cache.head_dim};
}

// NaN if any value is not finite, so that rounding does not hide it.
Bfloat16 scale_of(const float* group, int64_t count) {
  float largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(group[i])) return Bfloat16::nearest(NAN);
    largest = std::max(largest, std::abs(group[i]));
  }
  return Bfloat16::nearest(largest / 127);
}

void store_head(const KvCache& cache, const Row& row, int kv_head, KvHalf half, const float* head) {
  const Tile tile = find_tile(cache, row.slot, row.position / kPageSize, kv_head, half);
  const int64_t place = row.position % kPageSize;
  const auto index = [&](int64_t i) {
    return half == KvHalf::kKeys ? i * kPageSize + place : place * tile.head_dim + i;
  };
  if (!cache.q8) {
    for (int64_t i = 0; i < tile.head_dim; ++i) tile.floats()[index(i)] = head[i];
    return;
  }
  for (int64_t first = 0; first < tile.head_dim; first += kGroup) {
    const int64_t end = std::min(first + kGroup, tile.head_dim);
    tile.scales(first)[place] = scale_of(head + first, end - first);
    const float scale = tile.scales(first)[place].value();
    for (int64_t i = first; i < end; ++i) {
      const float level = scale > 0 ? std::nearbyint(head[i] / scale) : 0;
      tile.levels()[index(i)] = static_cast<int8_t>(std::clamp(level, -127.0F, 127.0F));
    }
  }
}

LLAMARADA_VECTORISED void widen_keys(Tile tile, float* __restrict out) {
  for (int64_t i = 0; i < tile.head_dim; ++i) {
    const Bfloat16* scales = tile.scales(i);
    for (int place = 0; place < kPageSize; ++place) {
      *out++ = static_cast<float>(tile.levels()[i * kPageSize + place]) * scales[place].value();
    }
  }
}

LLAMARADA_VECTORISED void widen_values(Tile tile, float* __restrict out) {
  const int8_t* levels = tile.levels();
  for (int place = 0; place < kPageSize; ++place) {
    for (int64_t first = 0; first < tile.head_dim; first += kGroup) {
      const float scale = tile.scales(first)[place].value();
      const int64_t count = std::min<int64_t>(kGroup, tile.head_dim - first);
      for (int64_t i = 0; i < count; ++i) *out++ = static_cast<float>(*levels++) * scale;
    }
  }
}

}  // namespace

int64_t KvCache::tile_bytes() const {
  const int64_t values = head_dim, groups = ceil_div(head_dim, kGroup);
  return kPageSize *
         (q8 ? values + groups * int64_t{sizeof(Bfloat16)} : values * int64_t{sizeof(float)});
}

void append_kv(const KvCache& cache, const Row& row, const float* keys, const float* values) {
  for (int head = 0; head < cache.n_kv_heads; ++head) {
    const int offset = head * cache.head_dim;
    store_head(cache, row, head, KvHalf::kKeys, keys + offset);
    store_head(cache, row, head, KvHalf::kValues, values + offset);
  }
}

const float* read_tile(const KvCache& cache, int slot, int entry, int kv_head, KvHalf half,
                       float* scratch) {
  const Tile tile = find_tile(cache, slot, entry, kv_head, half);
  if (!cache.q8) return tile.floats();
  (half == KvHalf::kKeys ? widen_keys : widen_values)(tile, scratch);
  return scratch;
}

}  // namespace llamarada::cpu
