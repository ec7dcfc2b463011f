// A model's weights, over whatever a back end keeps its matrices and vectors in.
#pragma once

#include <optional>
#include <vector>

#include "kernels/tensor.h"
#include "models/config.h"

namespace llamarada {

// A vector that a family does not have is empty. Norm weights multiply as they are: a reader adds
// the 1 that Gemma's leave out.
template <class Matrix, class Vector>
struct LayerWeights {
  Vector attention_norm;       // [dim]
  Matrix wqkv;                 // [qkv_dim, dim]: three parts, Q, K and V
  Vector qkv_bias;             // [qkv_dim] or empty
  Vector q_norm, k_norm;       // [head_dim] or empty
  Matrix wo;                   // [dim, q_dim]
  Vector attention_post_norm;  // [dim] or empty
  Vector ffn_norm;             // [dim]
  Matrix w_gate_up;            // [2 * hidden_dim, dim]: two parts, gate and up
  Matrix w_down;               // [dim, hidden_dim]
  Vector ffn_post_norm;        // [dim] or empty
};

template <class Matrix, class Vector>
struct Weights {
  Matrix embedding;  // [vocab_size, dim]
  std::vector<LayerWeights<Matrix, Vector>> layers;
  Vector final_norm;               // [dim]
  std::optional<Matrix> own_head;  // [vocab_size, dim]; none when the head is tied

  const Matrix& head() const { return own_head ? *own_head : embedding; }
};

// A tensor of the file, and the type that back ends hold it in. They differ under `--weights`.
struct MatrixPart {
  Tensor stored;
  WeightType run_as;
};

// Parts of one width, stacked by rows. Their types may differ.
using StoredMatrix = std::vector<MatrixPart>;
using StoredWeights = Weights<StoredMatrix, std::vector<float>>;

// What a back end is built from. The tensors' memory must outlive the back end.
struct Model {
  Config config;
  StoredWeights weights;
};

enum class MatrixRole : uint8_t {
  kLookup,   // an embedding that is not also the head: a step reads one row of it
  kProduct,  // multiplied whole
  kGateUp,   // multiplied whole, and its two parts combined
};

// Builds a back end's weights with `load_matrix(StoredMatrix, MatrixRole)` and
// `load_vector(std::vector<float>)`.
template <class LoadMatrix, class LoadVector>
auto load_weights(const StoredWeights& stored, const LoadMatrix& load_matrix,
                  const LoadVector& load_vector) {
  using enum MatrixRole;
  Weights<decltype(load_matrix(stored.embedding, kLookup)),
          decltype(load_vector(stored.final_norm))>
      weights{load_matrix(stored.embedding, stored.own_head ? kLookup : kProduct),
              {},
              load_vector(stored.final_norm),
              {}};
  for (const auto& layer : stored.layers) {
    weights.layers.push_back({
        .attention_norm = load_vector(layer.attention_norm),
        .wqkv = load_matrix(layer.wqkv, kProduct),
        .qkv_bias = load_vector(layer.qkv_bias),
        .q_norm = load_vector(layer.q_norm),
        .k_norm = load_vector(layer.k_norm),
        .wo = load_matrix(layer.wo, kProduct),
        .attention_post_norm = load_vector(layer.attention_post_norm),
        .ffn_norm = load_vector(layer.ffn_norm),
        .w_gate_up = load_matrix(layer.w_gate_up, kGateUp),
        .w_down = load_matrix(layer.w_down, kProduct),
        .ffn_post_norm = load_vector(layer.ffn_post_norm),
    });
  }
  if (stored.own_head) weights.own_head = load_matrix(*stored.own_head, kProduct);
  return weights;
}

}  // namespace llamarada
