#include "models/cpu/ops.h"

#include "kernels/cpu/attention.h"
#include "kernels/cpu/embed.h"
#include "kernels/cpu/gate.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/rmsnorm.h"

namespace llamarada::cpu {
namespace {

HostMemory floats(int64_t count) { return HostMemory(count * int64_t{sizeof(float)}); }

void add(const float* addend, int64_t count, float* sum) {
  for (int64_t i = 0; i < count; ++i) sum[i] += addend[i];
}

// Calls `work(row)` for each row, on all threads if that repays waking them. It must not throw.
template <class Work>
void for_each_row(int n_rows, const Work& work) {
  if (n_rows < 16) {
    for (int64_t row = 0; row < n_rows; ++row) work(row);
    return;
  }
#pragma omp parallel for
  for (int64_t row = 0; row < n_rows; ++row) work(row);
}

}  // namespace

Activations::Activations(const Config& config, int64_t max_rows)
    : residual(floats(max_rows * config.dim)),
      normed(floats(max_rows * config.dim)),
      update(floats(max_rows * config.dim)),
      qkv(floats(max_rows * config.qkv_dim())),
      attended(floats(max_rows * config.q_dim())),
      gate_up(floats(max_rows * config.hidden_dim * 2)),
      hidden(floats(max_rows * config.hidden_dim)),
      turns(floats(max_rows * std::ssize(config.ropes) * config.head_dim)) {}

Ops::Ops(const Config& config, const KvCache& cache, const Activations& activations,
         std::span<const Row> rows, int n_outputs)
    : config_(config),
      cache_(cache),
      rows_(rows),
      n_outputs_(n_outputs),
      residual_(activations.residual.as<float>()),
      normed_(activations.normed.as<float>()),
      update_(activations.update.as<float>()),
      qkv_(activations.qkv.as<float>()),
      attended_(activations.attended.as<float>()),
      gate_up_(activations.gate_up.as<float>()),
      hidden_(activations.hidden.as<float>()),
      turns_(activations.turns.as<Turn>()) {
  for_each_row(n_rows(), [&](int64_t r) {
    for (int i = 0; i < std::ssize(config.ropes); ++i) {
      const Rope& rope = config.ropes[i];
      rope_turns(rows[r].position, rows[r].long_rope ? rope.long_frequencies : rope.frequencies,
                 rope.magnitude, turns_of(r, i).data());
    }
  });
}

void Ops::embed(const Matrix& embedding, const Vector& next_norm) {
  cpu::embed(embedding.parts.front(), rows_, config_.embedding_scale, residual_);
  rmsnorm(residual_, n_rows(), next_norm, config_.norm_eps, normed_);
}

void Ops::project_qkv(const Matrix& wqkv, const Vector& bias) {
  matmul(wqkv.parts, normed_, n_rows(), qkv_);
  for (int64_t r = 0; r < n_rows(); ++r) {
    add(bias.data(), std::ssize(bias), qkv_ + r * config_.qkv_dim());
  }
}

void Ops::attend(int layer, const Vector& q_norm, const Vector& k_norm) {
  const Config& c = config_;
  KvCache cache = cache_;
  cache.data += layer * cache.layer_bytes();

  for_each_row(n_rows(), [&](int64_t r) {
    float* q = qkv_ + r * c.qkv_dim();
    float* k = q + c.q_dim();
    if (!q_norm.empty()) rmsnorm(q, c.n_heads, q_norm, c.norm_eps, q);
    if (!k_norm.empty()) rmsnorm(k, c.n_kv_heads, k_norm, c.norm_eps, k);
    rope(q, c.n_heads + c.n_kv_heads, c.head_dim, turns_of(r, c.layers[layer].rope),
         c.rope_pairing);
    append_kv(cache, rows_[r], k, k + c.kv_dim());
  });

  if (layer + 1 == c.n_layers()) {
    const int64_t n_finished = n_rows() - n_outputs_;
    rows_ = rows_.last(n_outputs_);
    residual_ += n_finished * c.dim;
    qkv_ += n_finished * c.qkv_dim();
  }
  cpu::attend({c.n_heads, c.attention_scale, c.layers[layer].window}, cache, rows_, qkv_,
              c.qkv_dim(), attended_);
}

void Ops::add_attended(const Matrix& wo, const Vector& post_norm, const Vector& next_norm) {
  add_product(wo, attended_, post_norm, next_norm);
}

void Ops::gate(const Matrix& w_gate_up) {
  matmul(w_gate_up.parts, normed_, n_rows(), gate_up_);
  const int64_t width = config_.hidden_dim;
  for_each_row(n_rows(), [&](int64_t r) {
    cpu::gate(config_.activation, gate_up_ + r * 2 * width, 1, width, hidden_ + r * width);
  });
}

void Ops::add_hidden(const Matrix& w_down, const Vector& post_norm, const Vector& next_norm) {
  add_product(w_down, hidden_, post_norm, next_norm);
}

std::span<Turn> Ops::turns_of(int64_t row, int64_t rope) const {
  const size_t n_pairs = config_.n_rope_pairs();
  return {turns_ + (row * std::ssize(config_.ropes) + rope) * n_pairs, n_pairs};
}

void Ops::add_product(const Matrix& matrix, const float* x, const Vector& post_norm,
                      const Vector& next_norm) {
  matmul(matrix.parts, x, n_rows(), update_);
  for_each_row(n_rows(), [&](int64_t r) {
    const int64_t at = r * config_.dim;
    if (!post_norm.empty()) rmsnorm(update_ + at, 1, post_norm, config_.norm_eps, update_ + at);
    add(update_ + at, config_.dim, residual_ + at);
    rmsnorm(residual_ + at, 1, next_norm, config_.norm_eps, normed_ + at);
  });
}

}  // namespace llamarada::cpu
