#include "tests/support/random.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/convert.h"
#include "kernels/sampling.h"

namespace llamarada::test {
namespace {

// The standard's distributions differ between libraries, and are slow for whole matrices.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(mix_bits(seed)) {}

  uint64_t bits() { return mix_bits(state_ += 0x9e3779b97f4a7c15); }

  // The sum of four uniform values, with a deviation of 1.
  float bell() {
    const uint64_t x = bits();
    const uint64_t sum = (x & 0xffff) + (x >> 16 & 0xffff) + (x >> 32 & 0xffff) + (x >> 48);
    return (static_cast<float>(sum) - 131070) / 37837.2F;
  }

  // From 0.6 to 1.4 in size, of either sign.
  float factor() {
    const uint64_t x = bits();
    return (0.6F + static_cast<float>(x >> 48) / 81920) * (x % 2 == 0 ? 1.0F : -1.0F);
  }

  void fill(std::byte* bytes, int64_t count) {
    for (int64_t i = 0; i < count; i += 8) {
      const uint64_t x = bits();
      std::memcpy(bytes + i, &x, std::min<int64_t>(8, count - i));
    }
  }

 private:
  uint64_t state_;
};

// Scales the blocks, whose bytes are random, so that their weights are near `rms` in size.
template <class Block>
void set_block_scales(Block* blocks, int64_t count, float rms, Random& random) {
  constexpr float kMiddleCode = ((1 << Block::kBits) - 1) / 2.0F;
  const auto set_scale = [](Block& block, float d) {
    block.d = Half::nearest(d);
    if constexpr (requires { block.m; }) block.m = Half::nearest(-d * kMiddleCode);
    if constexpr (requires { block.dmin; }) block.dmin = Half::nearest(d * kMiddleCode);
  };
  const int64_t n_measured = std::min<int64_t>(count, 32);
  float squares = 0;
  for (int64_t b = 0; b < n_measured; ++b) {
    set_scale(blocks[b], 1);
    for (int i = 0; i < Block::kSize; ++i) {
      squares += block_weight(blocks[b], i) * block_weight(blocks[b], i);
    }
  }
  const float d = rms / std::sqrt(squares / static_cast<float>(n_measured * Block::kSize));
  for (int64_t b = 0; b < count; ++b) set_scale(blocks[b], d * random.factor());
}

OwnedTensor allocate_tensor(WeightType type, int64_t rows, int64_t cols) {
  OwnedTensor tensor{{.type = type, .rows = rows, .cols = cols}, {}};
  if (type == WeightType::kInt8) tensor.group_size = static_cast<int>(std::gcd(rows * cols, 64));
  tensor.storage.reset(new std::byte[round_up<int64_t>(tensor.bytes(), sizeof(float))]);
  tensor.data = tensor.writable();
  return tensor;
}

Rope make_rope(const Shape& shape, float theta) {
  const int n_pairs = shape.n_rope_pairs > 0 ? shape.n_rope_pairs : shape.head_dim / 2;
  Rope rope;
  for (int i = 0; i < n_pairs; ++i) {
    const float fraction = static_cast<float>(i) / static_cast<float>(n_pairs);
    const float frequency = std::pow(theta, -fraction);
    rope.frequencies.push_back(frequency);
    if (shape.long_rope) rope.long_frequencies.push_back(frequency / (1 + 7 * fraction));
  }
  if (shape.long_rope) rope.magnitude = 1.1F;
  return rope;
}

}  // namespace

std::vector<float> random_floats(int64_t count, uint64_t seed, float deviation, float mean) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = mean + deviation * random.bell();
  return values;
}

std::vector<Token> random_tokens(int count, int vocab_size, uint64_t seed) {
  Random random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random.bits() % vocab_size);
  return tokens;
}

OwnedTensor random_tensor(WeightType type, int64_t rows, int64_t cols, uint64_t seed, float rms) {
  if (rms == 0) rms = 1 / std::sqrt(static_cast<float>(cols));
  OwnedTensor tensor = allocate_tensor(type, rows, cols);
  Random random(seed);
  const int64_t count = rows * cols / block_size(type);
  visit_stored(type, [&]<class Stored>(std::type_identity<Stored>) {
    auto* stored = reinterpret_cast<Stored*>(tensor.writable());
    if constexpr (IsBlock<Stored>) {
      random.fill(tensor.writable(), tensor.bytes());
      set_block_scales(stored, count, rms, random);
    } else if constexpr (std::is_same_v<Stored, int8_t>) {
      constexpr float kLevelRms = 74;
      random.fill(tensor.writable(), count);
      auto* scales = reinterpret_cast<float*>(stored + round_up<int64_t>(count, sizeof(float)));
      std::generate_n(scales, count / tensor.group_size,
                      [&] { return rms / kLevelRms * random.factor(); });
      tensor.scales = scales;
    } else if constexpr (std::is_same_v<Stored, float>) {
      std::generate_n(stored, count, [&] { return rms * random.bell(); });
    } else {
      std::generate_n(stored, count, [&] { return Stored::nearest(rms * random.bell()); });
    }
  });
  return tensor;
}

OwnedTensor float_tensor(const std::vector<float>& values, int64_t rows, int64_t cols) {
  OwnedTensor tensor = allocate_tensor(WeightType::kF32, rows, cols);
  std::memcpy(tensor.writable(), values.data(), tensor.bytes());
  return tensor;
}

std::vector<float> decode_tensor(const Tensor& tensor) {
  std::vector<float> values(tensor.rows * tensor.cols);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    cpu::decode_row(tensor, row, &values[row * tensor.cols]);
  }
  return values;
}

Config make_config(const Shape& shape) {
  Config config;
  config.dim = shape.dim;
  config.hidden_dim = shape.hidden_dim;
  config.n_heads = shape.n_heads;
  config.n_kv_heads = shape.n_kv_heads;
  config.head_dim = shape.head_dim;
  config.vocab_size = shape.vocab_size;
  config.max_context = shape.max_context;
  config.attention_scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  config.long_rope_after = shape.long_rope ? shape.max_context / 2 : 0;
  config.layers.resize(shape.n_layers);
  config.ropes.push_back(make_rope(shape, 10000));
  if (shape.window > 0) {
    config.ropes.push_back(make_rope(shape, 1000));
    for (int l = 0; l < shape.n_layers; l += 2) config.layers[l] = {shape.window, 1};
  }
  return config;
}

OwnedModel random_model(const Config& config, const ModelRecipe& recipe) {
  OwnedModel model;
  model.config = config;
  Random seeds(recipe.seed);
  const auto part = [&](int64_t rows, int64_t cols) {
    const WeightType type = recipe.types[model.tensors.size() % recipe.types.size()];
    model.tensors.push_back(random_tensor(type, rows, cols, seeds.bits()));
    return MatrixPart{model.tensors.back(), type};
  };
  const auto norm = [&](int size, bool present = true) {
    return random_floats(present ? size : 0, seeds.bits(), 0.2F, 1);
  };

  const int dim = config.dim;
  StoredWeights& weights = model.weights;
  weights.embedding = {part(config.vocab_size, dim)};
  for (int l = 0; l < config.n_layers(); ++l) {
    weights.layers.push_back({
        .attention_norm = norm(dim),
        .wqkv = {part(config.q_dim(), dim), part(config.kv_dim(), dim), part(config.kv_dim(), dim)},
        .qkv_bias = random_floats(recipe.qkv_bias ? config.qkv_dim() : 0, seeds.bits(), 0.5F),
        .q_norm = norm(config.head_dim, recipe.qk_norm),
        .k_norm = norm(config.head_dim, recipe.qk_norm),
        .wo = {part(dim, config.q_dim())},
        .attention_post_norm = norm(dim, recipe.post_norms),
        .ffn_norm = norm(dim),
        .w_gate_up = {part(config.hidden_dim, dim), part(config.hidden_dim, dim)},
        .w_down = {part(dim, config.hidden_dim)},
        .ffn_post_norm = norm(dim, recipe.post_norms),
    });
  }
  weights.final_norm = norm(dim);
  if (!recipe.tied_head) weights.own_head = StoredMatrix{part(config.vocab_size, dim)};
  return model;
}

}  // namespace llamarada::test
