#include "models/cuda/workspace.h"

#include <algorithm>

namespace llamarada::cuda {
namespace {

// With CUDA's own memory, these keep all but weights and cache under 1.5 GB. An 8B then takes
// 4,096 rows at once, and its largest GEMMs have 14,336 rows of weights.
constexpr int64_t kMostSlabBytes = 112 << 20, kMostActivationBytes = 512 << 20;
constexpr int kMostRows = 4096;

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
int64_t lay_out(Workspace& space, const Config& config, const Workspace::Needs& needs,
                std::byte* base) {
  int64_t next = 0;
  int64_t end = 0;
  const auto take = [&](int64_t rows, int cols, bool float32) {
    const Activations view{base != nullptr ? base + next : nullptr, padded_stride(cols), float32};
    next += rows * view.stride * view.value_bytes();
    end = std::max(end, next);
    return view;
  };
  const auto floats = [&](int rows, int cols) {
    const Activations view = take(rows, cols, true);
    return Floats{view.row<float>(0), view.stride};
  };
  const int rows = space.max_rows;
  space.residual = floats(rows, config.dim);
  space.branch = floats(needs.post_norms ? rows : 0, config.dim);
  space.squares = floats(kMaxMatvecRows, ceil_div(config.dim, kTileRows));
  space.logits = floats(needs.decode_rows, config.vocab_size);
  space.normed = take(rows, config.dim, needs.float32);
  space.attended = take(rows, config.q_dim(), needs.float32);
  space.hidden = take(rows, config.hidden_dim, needs.float32);

  const int64_t shared = next;
  const int gate_up_cols = 2 * round_up(config.hidden_dim, kTileRows / 2);
  space.qkv = floats(rows, config.qkv_dim());
  space.queries = take(rows, config.n_heads * padded_head_dim(config.head_dim), needs.float32).data;
  next = shared;
  space.gate_up = take(rows, gate_up_cols, needs.float32);
  next = shared;
  space.gate_up_floats = floats(kMaxMatvecRows, gate_up_cols);
  next = shared;
  space.chunk_logits = floats(kMaxMatvecRows, config.vocab_size);
  return end;
}

}  // namespace

Workspace::Workspace(const Gpu& gpu, const Config& config, const Needs& needs)
    : max_rows(kMostRows),
      splits(gpu, needs.decode_rows, config.n_heads, config.n_kv_heads, config.head_dim),
      ways(gpu,
           std::max({config.vocab_size, config.qkv_dim(), config.dim,
                     2 * config.hidden_dim + kTileRows}),
           std::max({config.dim, config.q_dim(), config.hidden_dim})),
      gemm(gpu, slab_bytes(config, needs.float32)) {
  // The slots are left out of this choice: a prompt's bits follow from where its chunks end.
  Needs alone = needs;
  alone.decode_rows = 1;
  while (max_rows > kMaxMatvecRows &&
         (max_rows / 2 >= needs.longest_chunk ||
          lay_out(*this, config, alone, nullptr) > kMostActivationBytes)) {
    max_rows /= 2;
  }
  memory_ = gpu.zeros<std::byte>(lay_out(*this, config, needs, nullptr));
  lay_out(*this, config, needs, memory_.get());

  const auto upload = [&](const std::vector<float>& values) {
    return frequencies_.emplace_back(gpu.upload<float>(values)).get();
  };
  for (const Rope& rope : config.ropes) {
    // A draft model gets the rows of the model that it serves, long ones too.
    const auto& far = rope.long_frequencies.empty() ? rope.frequencies : rope.long_frequencies;
    rotations.push_back({upload(rope.frequencies), upload(far), config.n_rope_pairs(),
                         rope.magnitude, config.rope_pairing});
  }
}

}  // namespace llamarada::cuda
