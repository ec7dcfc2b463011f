// Reading a row's heads from the Q/K/V product, with the Q/K norm and RoPE applied.
#pragma once

#include "kernels/cuda/kv_tile.cuh"

namespace llamarada::cuda {

enum class HeadKind : uint8_t { kQuery, kKey, kValue };

// One warp's, for one row. Norm weights and rotation fold into two factors for each dimension: its
// own value's, and that of its partner in RoPE.
template <int kDim>
class HeadReader {
 public:
  // A head as the product left it.
  struct Raw {
    Head<kDim> own, partner;
  };

  // Reads nothing that a kernel of the step writes, and so can come before the wait.
  __device__ HeadReader(const Attention& attention, int row)
      : attention_(attention), qkv_(attention.qkv.row(row)) {
    const Rotation& rotation = attention.rotation;
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const int dim = min(32 * i + lane_index(), attention.cache.head_dim - 1);
      const int partner = partner_of(rotation, dim);
      partners_[i] = computed_now(partner);
      const int first = min(dim, partner);
      const int pair = rotation.pairing == RopePairing::kNeighbours ? first / 2 : first;
      float2 turn = turn_of(rotation, attention.rows[row], min(pair, rotation.n_pairs - 1));
      turn = partner == dim ? float2{1, 0} : float2{turn.x, dim < partner ? -turn.y : turn.y};
      const auto weighted = [&](const float* norm) {
        const float2 weights = norm != nullptr ? float2{norm[dim], norm[partner]} : float2{1, 1};
        return float2{computed_now(turn.x * weights.x), computed_now(turn.y * weights.y)};
      };
      query_factors_[i] = weighted(attention.q_norm);
      key_factors_[i] = weighted(attention.k_norm);
    }
  }

  // `index` counts heads of its kind.
  __device__ Raw load(HeadKind kind, int index) const {
    const int head_dim = attention_.cache.head_dim;
    if (kind != HeadKind::kQuery) index += attention_.n_heads;
    if (kind == HeadKind::kValue) index += attention_.cache.n_kv_heads;
    const float* x = qkv_ + index * head_dim;
    Raw raw;
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const int dim = 32 * i + lane_index();
      raw.own.values[i] = dim < head_dim ? x[dim] : 0;
      raw.partner.values[i] = dim < head_dim ? x[partners_[i]] : 0;
    }
    return raw;
  }

  __device__ Head<kDim> norm_and_turn(HeadKind kind, const Raw& raw) const {
    if (kind == HeadKind::kValue) return raw.own;
    const bool is_key = kind == HeadKind::kKey;
    float inverse_rms = 1;
    if ((is_key ? attention_.k_norm : attention_.q_norm) != nullptr) {
      float squares = 0;
#pragma unroll
      for (const float value : raw.own.values) squares = fmaf(value, value, squares);
      const float mean = __fdividef(lanes_sum(squares), attention_.cache.head_dim);
      inverse_rms = rsqrtf(__fadd_rn(mean, attention_.eps));
    }
    Head<kDim> head;
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const float2 factor{is_key ? key_factors_[i].x : query_factors_[i].x,
                          is_key ? key_factors_[i].y : query_factors_[i].y};
      head.values[i] =
          inverse_rms * fmaf(raw.own.values[i], factor.x, raw.partner.values[i] * factor.y);
    }
    return head;
  }

 private:
  __device__ static int partner_of(const Rotation& rotation, int dim) {
    if (dim >= 2 * rotation.n_pairs) return dim;
    if (rotation.pairing == RopePairing::kNeighbours) return dim ^ 1;
    return dim < rotation.n_pairs ? dim + rotation.n_pairs : dim - rotation.n_pairs;
  }

  // The cosine and the sine of a pair's angle, times the magnitude.
  __device__ static float2 turn_of(const Rotation& rotation, const Row& row, int pair) {
    const float* frequencies =
        row.long_rope != 0 ? rotation.long_frequencies : rotation.frequencies;
    const float angle = __fmul_rn(static_cast<float>(row.position), frequencies[pair]);
    // Whole turns go in double precision, as far positions have tens of thousands of them.
    const double turns = angle * 0.15915494309189535;
    float2 turn;
    sincospif(2 * static_cast<float>(turns - rint(turns)), &turn.y, &turn.x);
    return {turn.x * rotation.magnitude, turn.y * rotation.magnitude};
  }

  const Attention& attention_;
  const float* qkv_;
  int partners_[kDim / 32];
  float2 query_factors_[kDim / 32], key_factors_[kDim / 32];
};

}  // namespace llamarada::cuda
