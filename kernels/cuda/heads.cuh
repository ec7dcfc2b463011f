// Reading a row's heads from the Q/K/V product, with the Q/K norm and RoPE applied.
#pragma once

#include "kernels/cuda/kv_tile.cuh"

namespace llamarada::cuda {

enum class HeadKind : uint8_t { kQuery, kKey, kValue };

// Lives in shared memory. Norm weights and rotation fold into two factors for each dimension: its
// own value's, and that of its partner in RoPE.
template <int kDim>
struct HeadReader {
  float2 factors[2][kDim];  // of queries, of keys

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

  // The block calls this, and then synchronises. It reads nothing that a kernel of the step writes.
  __device__ void prepare(const Attention& attention, const Row& row) {
    const Rotation& rotation = attention.rotation;
    for (int dim = threadIdx.x; dim < attention.cache.head_dim; dim += blockDim.x) {
      const int partner = partner_of(rotation, dim);
      const int first = min(dim, partner);
      const int pair = rotation.pairing == RopePairing::kNeighbours ? first / 2 : first;
      float2 turn = partner != dim ? turn_of(rotation, row, pair) : float2{1, 0};
      if (dim < partner) turn.y = -turn.y;
      const auto weighted = [&](const float* norm) {
        return norm != nullptr ? float2{turn.x * norm[dim], turn.y * norm[partner]} : turn;
      };
      factors[0][dim] = weighted(attention.q_norm);
      factors[1][dim] = weighted(attention.k_norm);
    }
  }

  // A warp calls this. `index` counts heads of its kind.
  __device__ Head<kDim> read(const Attention& attention, int row, HeadKind kind, int index) const {
    const int head_dim = attention.cache.head_dim;
    if (kind != HeadKind::kQuery) index += attention.n_heads;
    if (kind == HeadKind::kValue) index += attention.cache.n_kv_heads;
    const float* x = attention.qkv.row(row) + index * head_dim;

    Head<kDim> own;
    Head<kDim> partner;
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const int dim = 32 * i + lane_index();
      own.values[i] = dim < head_dim ? x[dim] : 0;
      partner.values[i] = dim < head_dim ? x[partner_of(attention.rotation, dim)] : 0;
    }
    if (kind == HeadKind::kValue) return own;

    const bool is_key = kind == HeadKind::kKey;
    float inverse_rms = 1;
    if ((is_key ? attention.k_norm : attention.q_norm) != nullptr) {
      float squares = 0;
#pragma unroll
      for (const float value : own.values) squares = fmaf(value, value, squares);
      inverse_rms = rsqrtf(__fadd_rn(__fdividef(lanes_sum(squares), head_dim), attention.eps));
    }
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      const int dim = 32 * i + lane_index();
      const float2 factor = dim < head_dim ? factors[is_key ? 1 : 0][dim] : float2{};
      own.values[i] = inverse_rms * fmaf(own.values[i], factor.x, partner.values[i] * factor.y);
    }
    return own;
  }
};

}  // namespace llamarada::cuda
