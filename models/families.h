// The model families, as data: what sets each apart from Llama, and what files call it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/step.h"

namespace llamarada {

// Which layers attend through the sliding window, when a file gives one.
enum class WindowedLayers : uint8_t {
  kNone,
  kAll,
  kUpper,        // those from a given layer up
  kInterleaved,  // all but the last of each run; they turn by a RoPE of their own
};

// What transformers assumes of a setting that config.json leaves out. 0: it must be given, or
// follows from others.
struct ConfigDefaults {
  int n_heads = 0, n_kv_heads = 0, head_dim = 0, vocab_size = 0, max_context = 0, window = 0;
  int original_context = 0;  // before RoPE scaling
  int query_scalar = 0;      // scores are divided by its root; 0: the family has no such setting
  double norm_eps = 1e-6, rope_theta = 1e4;
  bool tied_head = false;
};

struct Family {
  std::string_view name;
  std::string_view model_type, architecture;  // in config.json
  // The same, for a model that has this one as its `text_config`, beside an image encoder.
  std::string_view multimodal_type = "", multimodal_architecture = "";
  std::string_view activation_key = "hidden_act";
  ConfigDefaults defaults = {};

  std::string_view gguf_architecture;
  RopePairing gguf_pairing = RopePairing::kHalves;  // folders always pair halves
  // GGUF does not record the query scalar. It is head_dim, but dim / n_heads at this depth.
  int gguf_layers_with_narrow_scalar = 0;

  Activation activation = Activation::kSilu;
  WindowedLayers windowed = WindowedLayers::kNone;
  bool qkv_bias = false;
  bool qk_norm = false;
  bool post_norms = false;
  bool partial_rotary = false;
  bool scaled_embedding = false;  // by the root of dim
  bool norms_omit_one = false;    // in folders; GGUF has it added
  bool fused = false;             // Q, K and V are one tensor, and so are gate and up
};

// Of WindowedLayers::kInterleaved, unless a file says otherwise.
constexpr int kInterleavedRun = 6;
constexpr double kInterleavedRopeTheta = 1e4;

std::span<const Family> families();  // Llama first

}  // namespace llamarada
