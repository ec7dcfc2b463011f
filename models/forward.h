// The forward pass, written once. `Ops` holds a step's rows and these activations, a row each:
//
//   residual [dim]   normed [dim]   qkv [qkv_dim]   attended [q_dim]   hidden [hidden_dim]
//
// An operation that changes the residual is given the weights of the RMSNorm that reads it next,
// so that a back end can fuse the two.
#pragma once

#include "models/weights.h"

namespace llamarada {

// Leaves each row's final hidden state in `normed`. The caller multiplies the rows whose logits it
// wants by `weights.head()`.
template <class Ops, class Matrix, class Vector>
void forward(Ops& ops, const Weights<Matrix, Vector>& weights) {
  const int n_layers = static_cast<int>(weights.layers.size());

  // residual = embedding[token] * embedding_scale; normed = rmsnorm(residual)
  ops.embed(weights.embedding, weights.layers[0].attention_norm);

  for (int l = 0; l < n_layers; ++l) {
    const auto& layer = weights.layers[l];
    const Vector& next_norm =
        l + 1 < n_layers ? weights.layers[l + 1].attention_norm : weights.final_norm;

    // qkv = wqkv * normed + bias
    ops.project_qkv(layer.wqkv, layer.qkv_bias);
    // Norm and turn q and k, append k and v to the cache; attended = softmax(q.K * scale) * V
    ops.attend(l, layer.q_norm, layer.k_norm);
    // residual += post_norm(wo * attended); normed = rmsnorm(residual)
    ops.add_attended(layer.wo, layer.attention_post_norm, layer.ffn_norm);
    // hidden = activate(gate * normed) * (up * normed)
    ops.gate(layer.w_gate_up);
    // residual += post_norm(down * hidden); normed = rmsnorm(residual)
    ops.add_hidden(layer.w_down, layer.ffn_post_norm, next_norm);
  }
}

}  // namespace llamarada
