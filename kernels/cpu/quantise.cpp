#include "kernels/cpu/quantise.h"

#include <algorithm>

#include "kernels/cpu/vectorise.h"

namespace llamarada::cpu {
namespace {

// These take floats, or vectors of them.
template <class T>
T larger(T a, T b) {
  return a > b ? a : b;
}

// The nearest integer in [low, high]; `low` for NaN.
template <class T>
T nearest_within(T value, float low, float high) {
  constexpr float kNoFraction = 0x1.8p23F;  // floats near this are whole numbers
  value = value > low ? value : low;
  return (value < high ? value : high) + kNoFraction - kNoFraction;
}

template <class T>
T inverse_or_zero(T value) {
  return value > 0 ? 1 / value : 0;
}

// Sizes order like their bits, with infinity and then NaN on top.
float largest_size(const float* weights, int count) {
  int32_t largest = 0;
  for (int i = 0; i < count; ++i) {
    largest = std::max(largest, bits_as<int32_t>(weights[i]) & 0x7fffffff);
  }
  return bits_as<float>(largest);
}

LLAMARADA_VECTORISED void quantise_q8_0(const float* __restrict weights, BlockQ8_0& block) {
  block.d = Half::nearest(largest_size(weights, BlockQ8_0::kSize) / 127);
  const float inverse = inverse_or_zero(block.d.value());
#pragma omp simd
  for (int i = 0; i < BlockQ8_0::kSize; ++i) {
    block.levels[i] = static_cast<int8_t>(nearest_within(weights[i] * inverse, -127, 127));
  }
}

// Q4_K fits each group with a grid, weight = scale * code - min. The eight groups of a block are
// searched side by side, one in each lane of a vector.
constexpr int kGroup = BlockQ4_K::kGroup, kGroups = BlockQ4_K::kSize / kGroup;
constexpr float kTopCode = 15, kTopScaleCode = 63, kTopHalf = 65504;
using PerGroup [[gnu::vector_size(kGroups * sizeof(float))]] = float;

struct Grids {
  PerGroup scale, min;
};

// Sums over a group's weights, each term times the weight's importance.
struct Moments {
  PerGroup code, code_squared, code_weight;
};

class Groups {
 public:
  explicit Groups(const float* weights) {
    PerGroup rms{};
    for (int i = 0; i < kGroup; ++i) {
      const float* w = weights + i;
      weights_[i] = PerGroup{w[0], w[32], w[64], w[96], w[128], w[160], w[192], w[224]};
      rms += weights_[i] * weights_[i];
    }
    for (int g = 0; g < kGroups; ++g) rms[g] = std::sqrt(rms[g] / kGroup);
    top_ = weights_[0];
    for (int i = 0; i < kGroup; ++i) {
      // A model suffers more from errors in its large weights.
      importance_[i] = rms + larger(weights_[i], -weights_[i]);
      total_ += importance_[i];
      total_weight_ += importance_[i] * weights_[i];
      top_ = larger(top_, weights_[i]);
      depth_ = larger(depth_, -weights_[i]);
    }
  }

  // Grids that cut each group's range into `steps`, with `below` steps of it under code 0.
  Grids spanning(float steps, float below) const {
    const PerGroup scale = (top_ + depth_) / steps;
    return {scale, depth_ - below * scale};
  }

  // Rounds each weight to its nearest code.
  Moments moments(const Grids& grids) const {
    const PerGroup inverse = inverse_or_zero(grids.scale), offset = grids.min * inverse;
    Moments sums{};
    for (int i = 0; i < kGroup; ++i) {
      const PerGroup code = nearest_within(weights_[i] * inverse + offset, 0, kTopCode);
      const PerGroup term = importance_[i] * code;
      sums.code += term;
      sums.code_squared += term * code;
      sums.code_weight += term * weights_[i];
    }
    return sums;
  }

  // The least-squares grids for the codes behind `m`. A block cannot store a negative min.
  Grids fit(const Moments& m) const {
    const PerGroup inverse = inverse_or_zero(total_ * m.code_squared - m.code * m.code);
    const PerGroup min =
        larger((m.code * m.code_weight - m.code_squared * total_weight_) * inverse, PerGroup{});
    return {(m.code_weight + min * m.code) * inverse_or_zero(m.code_squared), min};
  }

  // The squared error of the codes behind `m` on these grids, less a constant of the group.
  PerGroup error(const Grids& grids, const Moments& m) const {
    const auto& [scale, min] = grids;
    return scale * (scale * m.code_squared - 2 * (m.code_weight + min * m.code)) +
           min * (min * total_ + 2 * total_weight_);
  }

 private:
  PerGroup weights_[kGroup], importance_[kGroup];
  PerGroup top_, depth_{};  // weights lie in [-depth_, top_], and depth_ is at least 0
  PerGroup total_{}, total_weight_{};
};

// The best of the candidates offered, for each group.
struct Best {
  Grids grids{};
  PerGroup error = PerGroup{} + INFINITY;

  void offer(const Grids& candidate, PerGroup candidate_error) {
    grids.scale = candidate_error < error ? candidate.scale : grids.scale;
    grids.min = candidate_error < error ? candidate.min : grids.min;
    error = candidate_error < error ? candidate_error : error;
  }
};

// Rounding and least squares settle in the nearest minimum, so they start from several grids.
Grids search_grids(const Groups& groups) {
  Best best;
  const Grids full_range = groups.spanning(kTopCode, 0);
  best.offer(full_range, groups.error(full_range, groups.moments(full_range)));
  const auto refine = [&](const Grids& start) {
    const Moments moments = groups.moments(start);
    const Grids fitted = groups.fit(moments);
    best.offer(fitted, groups.error(fitted, moments));
  };
  for (const float steps : {14.2F, 14.6F, 15.0F, 15.4F, 15.8F}) {
    for (const float shift : {-0.15F, 0.2F}) {
      refine(groups.spanning(steps, (steps - kTopCode) / 2 + shift));
    }
  }
  refine(best.grids);
  return best.grids;
}

// Tries the multiples of d and dmin on both sides of each ideal scale and min; returns the codes.
Grids search_scale_codes(const Groups& groups, const Grids& ideal, float d, float dmin) {
  Best best;
  for (const float scale_side : {-0.5F, 0.5F}) {
    for (const float min_side : {-0.5F, 0.5F}) {
      const Grids codes{
          nearest_within(ideal.scale * inverse_or_zero(d) + scale_side, 0, kTopScaleCode),
          nearest_within(ideal.min * inverse_or_zero(dmin) + min_side, 0, kTopScaleCode)};
      const Grids grids{codes.scale * d, codes.min * dmin};
      best.offer(codes, groups.error(grids, groups.moments(grids)));
    }
  }
  return best.grids;
}

// The factor by which the largest of `values` gets the top scale code.
Half common_factor(PerGroup values) {
  float largest = 0;
  for (int g = 0; g < kGroups; ++g) largest = larger(largest, values[g]);
  return Half::nearest(largest / kTopScaleCode);
}

SixBitPairs pack_scale_codes(const Grids& codes) {
  SixBitPairs pairs{};
  for (int i = 0; i < 4; ++i) {
    const int scale = static_cast<int>(codes.scale[i + 4]),
              min = static_cast<int>(codes.min[i + 4]);
    pairs.scales[i] = static_cast<int>(codes.scale[i]) | scale >> 4 << 6;
    pairs.mins[i] = static_cast<int>(codes.min[i]) | min >> 4 << 6;
    pairs.nibbles[i] = (scale & 15) | (min & 15) << 4;
  }
  return pairs;
}

LLAMARADA_VECTORISED void quantise_q4_k(const float* __restrict weights, BlockQ4_K& block) {
  if (!(largest_size(weights, BlockQ4_K::kSize) <= kTopHalf * kTopScaleCode * kTopCode)) {
    block = {};
    block.d = Half::nearest(NAN);
    return;
  }
  const Groups groups(weights);
  const Grids ideal = search_grids(groups);
  block.d = common_factor(ideal.scale);
  block.dmin = common_factor(ideal.min);
  const float d = block.d.value(), dmin = block.dmin.value();
  const Grids codes = search_scale_codes(groups, ideal, d, dmin);
  block.pairs = pack_scale_codes(codes);

  const PerGroup inverse = inverse_or_zero(codes.scale * d), offset = codes.min * dmin * inverse;
  const auto code = [&](int g, int i) {
    const float ideal_code = weights[g * kGroup + i] * inverse[g] + offset[g];
    return static_cast<int>(nearest_within(ideal_code, 0, kTopCode));
  };
  for (int g = 0; g < kGroups; g += 2) {
    uint8_t* __restrict run = &block.low[g / 2 * kGroup];
    for (int i = 0; i < kGroup; ++i) run[i] = code(g, i) | code(g + 1, i) << 4;
  }
}

}  // namespace

void quantise(const float* weights, BlockQ8_0& block) { quantise_q8_0(weights, block); }
void quantise(const float* weights, BlockQ4_K& block) { quantise_q4_k(weights, block); }

}  // namespace llamarada::cpu
