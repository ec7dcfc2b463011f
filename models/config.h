// A model's shape and features. Code branches on these, never on a family's name.
#pragma once

#include <vector>

#include "kernels/step.h"

namespace llamarada {

// Rotary embedding, with any scaling already applied. Pair i turns by the float product
// `position * frequencies[i]`, and is multiplied by `magnitude`.
struct Rope {
  std::vector<float> frequencies;       // [n_pairs], radians a position
  std::vector<float> long_frequencies;  // [n_pairs] with longrope, else empty
  float magnitude = 1;
};

struct LayerConfig {
  int window = 0;  // positions that attention sees, its own included; 0: all
  int rope = 0;    // index into Config::ropes
};

struct Config {
  int dim = 0;
  int hidden_dim = 0;
  int n_heads = 0;
  int n_kv_heads = 0;
  int head_dim = 0;
  int vocab_size = 0;
  int max_context = 0;
  std::vector<LayerConfig> layers;

  float norm_eps = 1e-5F;
  float embedding_scale = 1;
  float attention_scale = 0;  // multiplies q.k; usually 1 / sqrt(head_dim)
  Activation activation = Activation::kSilu;

  RopePairing rope_pairing = RopePairing::kNeighbours;
  std::vector<Rope> ropes;  // all with the same n_pairs, at most head_dim / 2
  // With longrope: a sequence of more tokens than this turns all its positions by the long
  // frequencies. 0 without.
  int long_rope_after = 0;

  int n_layers() const { return static_cast<int>(layers.size()); }
  int n_rope_pairs() const { return static_cast<int>(ropes.front().frequencies.size()); }
  int q_dim() const { return n_heads * head_dim; }
  int kv_dim() const { return n_kv_heads * head_dim; }
  int qkv_dim() const { return q_dim() + 2 * kv_dim(); }
};

}  // namespace llamarada
