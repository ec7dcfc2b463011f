// Attention over the paged KV cache, with the Q/K norm, RoPE and the append that come before it.
#pragma once

#include <cstdint>

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"
#include "kernels/step.h"

namespace llamarada::cuda {

constexpr int kMaxHeadDim = 256;

// Kernels are compiled for four head sizes; other even sizes are filled up with zeros.
constexpr int padded_head_dim(int head_dim) {
  return head_dim <= 64 ? 64 : head_dim <= 96 ? 96 : head_dim <= 128 ? 128 : kMaxHeadDim;
}

enum class KvFormat : uint8_t { kBfloat16, kFloat32, kQ8 };

// One layer's cache: [page, KV head, keys then values, 16 positions] tiles of kv_tile.cuh.
struct KvCache {
  KvFormat format{};
  int n_kv_heads = 0, head_dim = 0;
  std::byte* pages = nullptr;
  const int32_t* page_tables = nullptr;  // [n_slots, table_size]
  int table_size = 0;

  int64_t page_bytes() const;
};

struct Rotation {
  const float* frequencies = nullptr;       // [n_pairs]
  const float* long_frequencies = nullptr;  // [n_pairs], for rows that ask for them
  int n_pairs = 0;
  float magnitude = 1;
  RopePairing pairing{};
};

struct Attention {
  KvCache cache;
  int n_heads = 0;
  float scale = 0;  // multiplies q.k; positive
  int window = 0;   // positions that a row sees, its own included; 0: all
  Rotation rotation;
  const float* q_norm = nullptr;  // [head_dim], or null
  const float* k_norm = nullptr;
  float eps = 0;

  const Row* rows = nullptr;  // in device memory
  int n_rows = 0;
  Floats qkv;       // [n_rows, n_heads + 2 * n_kv_heads, head_dim]
  Activations out;  // [n_rows, n_heads, head_dim]
  // [n_rows, n_heads, padded_head_dim], left by append: bfloat16, or float32 with such a cache.
  std::byte* queries = nullptr;

  LLAMARADA_SHARED int heads_in_group() const { return n_heads / cache.n_kv_heads; }
  LLAMARADA_SHARED int first_visible(int position) const {
    return window > 0 && position >= window ? position + 1 - window : 0;
  }
};

// Where the blocks that share a long context leave their parts.
class SplitScratch {
 public:
  SplitScratch() = default;  // for no splits
  SplitScratch(const Gpu& gpu, int max_rows, int n_heads, int n_kv_heads, int head_dim);

  int max_splits = 1;
  DeviceArray<float> parts;
  DeviceArray<unsigned> arrivals;
};

// Appends and attends rows in any order, at most kMaxCheckedRows of one sequence. A row gets the
// bits that it would get alone. If `wqkv` is given, blocks without work send for weights of the
// two matrices that follow it.
void attend_decode(const Gpu& gpu, const Attention& attention, const SplitScratch& scratch,
                   const Matrix* wqkv = nullptr);

// The consecutive rows of a chunk are appended first.
void append(const Gpu& gpu, const Attention& attention);
void attend_chunk(const Gpu& gpu, const Attention& attention);
// The same by the decode kernel, which has the registers for float32.
void attend_appended(const Gpu& gpu, const Attention& attention);

}  // namespace llamarada::cuda
