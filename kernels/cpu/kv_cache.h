// The paged cache of keys and values.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/step.h"

namespace llamarada::cpu {

// A view of one layer's cache. In a page, each KV head has a tile of keys [head_dim, kPageSize] and
// a tile of values [kPageSize, head_dim], so that both products of attention run along memory.
//
// Tiles are float32, or with `q8` int8 followed by bfloat16 scales [n_groups, kPageSize]. A group
// is 32 values of one head at one position, or what is left of the head. Its scale is the nearest
// bfloat16 to max|x| / 127, and x / scale is rounded to nearest even and clamped to +-127.
struct KvCache {
  int n_kv_heads = 0;
  int head_dim = 0;
  bool q8 = false;
  std::byte* data = nullptr;             // this layer's part of page 0
  int64_t page_stride = 0;               // bytes; at least layer_bytes()
  const int32_t* page_tables = nullptr;  // [n_slots, table_size]
  int table_size = 0;

  int64_t tile_bytes() const;
  int64_t layer_bytes() const { return tile_bytes() * 2 * n_kv_heads; }  // of one page
};

enum class KvHalf : uint8_t { kKeys, kValues };

// Stores a row's keys and values, each [n_kv_heads, head_dim], at its slot and position.
void append_kv(const KvCache& cache, const Row& row, const float* keys, const float* values);

// The tile at one entry of a slot's page table, as floats. An 8-bit tile is widened into `scratch`,
// which is [kPageSize * head_dim].
const float* read_tile(const KvCache& cache, int slot, int entry, int kv_head, KvHalf half,
                       float* scratch);

}  // namespace llamarada::cpu
