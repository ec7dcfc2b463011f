// Seeded random values, tensors and models. A seed gives the same result on every machine.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/tensor.h"
#include "models/weights.h"

namespace llamarada::test {

inline constexpr WeightType kAllWeightTypes[] = {WeightType::kF32, WeightType::kF16,
                                                 WeightType::kBF16, WeightType::kInt8,
#define X(name) WeightType::k##name,
                                                 LLAMARADA_BLOCK_TYPES(X)
#undef X
};

// Bell-shaped, within 3.5 deviations of the mean.
std::vector<float> random_floats(int64_t count, uint64_t seed, float deviation = 1, float mean = 0);

std::vector<Token> random_tokens(int count, int vocab_size, uint64_t seed);

// A tensor with its bytes. Copies share them.
struct OwnedTensor : Tensor {
  std::shared_ptr<std::byte[]> storage;

  std::byte* writable() const { return storage.get(); }
};

// Weights have a mean near 0 and a root mean square near `rms`; 0 stands for 1 / sqrt(cols), which
// keeps a product as large as its input. Blocks use every code, and scales of both signs. An int8
// tensor's group is the largest power of two up to 64 that divides rows * cols.
OwnedTensor random_tensor(WeightType type, int64_t rows, int64_t cols, uint64_t seed,
                          float rms = 0);

// `values` is [rows, cols].
OwnedTensor float_tensor(const std::vector<float>& values, int64_t rows, int64_t cols);

// [rows, cols], exactly.
std::vector<float> decode_tensor(const Tensor& tensor);

struct Shape {
  int dim = 256;
  int hidden_dim = 512;
  int n_heads = 4;
  int n_kv_heads = 2;
  int head_dim = 64;
  int vocab_size = 301;
  int n_layers = 2;
  int max_context = 512;
  int window = 0;        // of layers 0, 2, 4...; they also get a RoPE of their own
  int n_rope_pairs = 0;  // 0: head_dim / 2
  bool long_rope = false;
};

// A llama of this shape. Set the other fields of Config on the result.
Config make_config(const Shape& shape = {});

struct ModelRecipe {
  // Tensors take these in turn: the embedding, each layer's Q, K, V, output, gate, up and down,
  // then the head.
  std::vector<WeightType> types = {WeightType::kF32};
  bool qkv_bias = false;
  bool qk_norm = false;
  bool post_norms = false;
  bool tied_head = false;
  uint64_t seed = 1;
};

// A model with its tensors' bytes. Copies share them. Logits have a deviation near 1.
struct OwnedModel : Model {
  std::vector<OwnedTensor> tensors;  // in the order of ModelRecipe::types
};

OwnedModel random_model(const Config& config, const ModelRecipe& recipe = {});

}  // namespace llamarada::test
