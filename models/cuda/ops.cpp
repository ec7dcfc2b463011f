#include "models/cuda/ops.h"

#include "kernels/cuda/gate.h"
#include "kernels/cuda/gemm_fused.h"

namespace llamarada::cuda {

void Ops::embed(const Matrix* table, const float* norm) {
  embed_and_norm(gpu_, *table, step_.rows, config_.embedding_scale, norm_by(norm));
}

void Ops::project_qkv(const Matrix* wqkv, const float* bias) {
  store(*wqkv, normed(), bias, space_.qkv);
  wqkv_ = wqkv;
}

void Ops::attend(int layer, const float* q_norm, const float* k_norm) {
  const Attention attention{.cache = cache_.layer(layer),
                            .n_heads = config_.n_heads,
                            .scale = config_.attention_scale,
                            .window = config_.layers[layer].window,
                            .rotation = space_.rotations[config_.layers[layer].rope],
                            .q_norm = q_norm,
                            .k_norm = k_norm,
                            .eps = config_.norm_eps,
                            .rows = step_.rows,
                            .n_rows = step_.n_rows,
                            .qkv = space_.qkv,
                            .out = space_.attended,
                            .queries = space_.queries};
  finished_ = step_.cache_only && layer == config_.n_layers() - 1;
  if (finished_) return append(gpu_, attention);
  if (step_.kind == StepKind::kDecode) return attend_decode(gpu_, attention, space_.splits, wqkv_);
  append(gpu_, attention);
  attend_chunk(gpu_, attention);
}

void Ops::add_attended(const Matrix* wo, const float* post_norm, const float* next_norm) {
  add(*wo, space_.attended, post_norm, next_norm);
}

void Ops::gate(const Matrix* gate_up) {
  if (finished_) return;
  if (uses_matvec() && gate_up->n_segments == 1) {
    return matvec_gate(gpu_, space_.ways, *gate_up, normed(), config_.activation, space_.hidden);
  }
  if (gate_up->n_segments == 1 && can_fuse_gemm(gpu_, *gate_up, space_.normed)) {
    return fused_gemm(gpu_, *gate_up, space_.normed, step_.n_rows,
                      {Epilogue::kGate, space_.hidden, nullptr, config_.activation});
  }
  Activations products = space_.gate_up;
  if (uses_matvec()) {
    matvec_store(gpu_, space_.ways, *gate_up, normed(), nullptr, space_.gate_up_floats);
    products = as_activations(space_.gate_up_floats);
  } else {
    space_.gemm.store(*gate_up, space_.normed, step_.n_rows, nullptr, products);
  }
  cuda::gate(gpu_, *gate_up, products, step_.n_rows, config_.activation, space_.hidden);
}

void Ops::add_hidden(const Matrix* down, const float* post_norm, const float* next_norm) {
  add(*down, space_.hidden, post_norm, next_norm);
}

void Ops::project_logits(const Matrix* head, int first_row, int n_rows, const Floats& logits) {
  matvec_store(
      gpu_, space_.ways, *head,
      {from_row(space_.normed, first_row), n_rows, from_row(squares_, first_row), config_.norm_eps},
      nullptr, logits);
}

Norm Ops::norm_by(const float* weights) const {
  return {space_.residual, step_.n_rows, config_.dim, weights, config_.norm_eps, space_.normed};
}

void Ops::store(const Matrix& matrix, const MatvecInput& input, const float* bias,
                const Floats& out) {
  if (uses_matvec()) return matvec_store(gpu_, space_.ways, matrix, input, bias, out);
  space_.gemm.store(matrix, input.x, step_.n_rows, bias, as_activations(out));
}

void Ops::add(const Matrix& matrix, const Activations& x, const float* post_norm,
              const float* next_norm) {
  if (finished_) return;
  const MatvecInput input{.x = x, .n_rows = step_.n_rows};
  squares_ = {};
  if (post_norm != nullptr) {
    store(matrix, input, nullptr, space_.branch);
    add_and_norm(gpu_, space_.branch, post_norm, norm_by(next_norm));
  } else if (uses_matvec()) {
    squares_ = space_.squares;
    matvec_add(gpu_, space_.ways, matrix, input,
               {space_.residual, next_norm, space_.normed, squares_});
  } else {
    space_.gemm.add(matrix, x, step_.n_rows, space_.residual);
    add_and_norm(gpu_, {}, nullptr, norm_by(next_norm));
  }
}

}  // namespace llamarada::cuda
