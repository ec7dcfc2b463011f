#include "models/cuda/workspace.h"

#include <algorithm>

namespace llamarada::cuda {
namespace {

// Holds all gate and up rows of an 8B, so that one GEMM takes them.
constexpr int64_t kMostSlabBytes = 224 << 20;

int64_t slab_bytes(const Config& config, bool float32) {
  const auto size = [&](int rows, int cols) {
    return int64_t{round_up(rows, kTileRows)} * padded_stride(cols) * (float32 ? 4 : 2);
  };
  return std::min(kMostSlabBytes,
                  std::max({size(config.qkv_dim(), config.dim), size(config.dim, config.q_dim()),
                            size(2 * config.hidden_dim + kTileRows, config.dim),
                            size(config.dim, config.hidden_dim)}));
}

// Points the views into memory from `base`, and returns the bytes that they take.
int64_t lay_out(Workspace& space, const Config& config, bool float32, std::byte* base) {
  int64_t used = 0;
  const auto take = [&](int64_t rows, int cols, bool wide) {
    const Activations view{base != nullptr ? base + used : nullptr, padded_stride(cols), wide};
    used += rows * view.stride * view.value_bytes();
    return view;
  };
  const auto floats = [&](int rows, int cols) {
    const Activations view = take(rows, cols, true);
    return Floats{view.row<float>(0), view.stride};
  };
  const int rows = space.max_rows;
  const int gate_up_cols = 2 * round_up(config.hidden_dim, kTileRows / 2);
  space.residual = floats(rows, config.dim);
  space.qkv = floats(rows, config.qkv_dim());
  space.branch = floats(rows, config.dim);
  space.squares = floats(kMaxMatvecRows, ceil_div(config.dim, kTileRows));
  space.logits = floats(kMaxMatvecRows, config.vocab_size);
  space.chunk_logits = floats(kMaxMatvecRows, config.vocab_size);
  space.gate_up_floats = floats(kMaxMatvecRows, gate_up_cols);
  space.normed = take(rows, config.dim, float32);
  space.attended = take(rows, config.q_dim(), float32);
  space.hidden = take(rows, config.hidden_dim, float32);
  space.gate_up = take(rows, gate_up_cols, float32);
  space.queries =
      take(rows, config.n_heads * padded_head_dim(config.head_dim), false).row<Bfloat16>(0);
  return used;
}

}  // namespace

Workspace::Workspace(const Gpu& gpu, const Config& config, bool float32, int longest, int n_slots)
    : max_rows(4096),
      splits(gpu, n_slots, config.n_heads, config.n_kv_heads, config.head_dim),
      gemm(gpu, slab_bytes(config, float32)) {
  while (max_rows > kMaxMatvecRows &&
         (max_rows / 2 >= longest ||
          lay_out(*this, config, float32, nullptr) > kMostBytes - kMostSlabBytes)) {
    max_rows /= 2;
  }
  memory_ = gpu.zeros<std::byte>(lay_out(*this, config, float32, nullptr));
  lay_out(*this, config, float32, memory_.get());

  const auto upload = [&](const std::vector<float>& values) {
    return frequencies_.emplace_back(gpu.upload<float>(values)).get();
  };
  for (const Rope& rope : config.ropes) {
    rotations.push_back({upload(rope.frequencies), upload(rope.long_frequencies),
                         config.n_rope_pairs(), rope.magnitude, config.rope_pairing});
  }
}

}  // namespace llamarada::cuda
