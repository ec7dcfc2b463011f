#include "kernels/cpu/quantise.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/vectorise.h"

namespace llamarada::cpu {
namespace {

// The nearest integer in [low, high]; `low` for NaN.
float nearest_within(float value, float low, float high) {
  value = value > low ? value : low;
  return std::nearbyint(value < high ? value : high);
}

float inverse_or_zero(float value) { return value > 0 ? 1 / value : 0; }

// Sizes order like their bits, with infinity and then NaN on top.
float largest_size(const float* weights, int count) {
  int32_t largest = 0;
  for (int i = 0; i < count; ++i) {
    largest = std::max(largest, bits_as<int32_t>(weights[i]) & 0x7fffffff);
  }
  return bits_as<float>(largest);
}

LLAMARADA_VECTORISED void quantise_q8_0(const float* __restrict weights, BlockQ8_0& block) {
  const float largest = largest_size(weights, BlockQ8_0::kSize);
  block.d = Half::nearest(std::isfinite(largest) ? largest / 127 : NAN);
  const float inverse = inverse_or_zero(block.d.value());
#pragma omp simd
  for (int i = 0; i < BlockQ8_0::kSize; ++i) {
    block.levels[i] = static_cast<int8_t>(nearest_within(weights[i] * inverse, -127, 127));
  }
}

// Q4_K fits each group with a grid, weight = scale * code - min. The eight groups of a block are
// searched side by side, one in each vector lane.
constexpr int kGroup = BlockQ4_K::kGroup, kGroups = BlockQ4_K::kSize / kGroup;
constexpr float kTopCode = 15, kTopScaleCode = 63;
using PerGroup = std::array<float, kGroups>;

struct Grids {
  PerGroup scale{}, min{};
};

// Sums over a group's weights, each term times the weight's importance.
struct Moments {
  PerGroup code{}, code_squared{}, code_weight{};
};

class Groups {
 public:
  explicit Groups(const float* weights) {
    PerGroup squares{};
    for (int i = 0; i < kGroup; ++i) {
      for (int g = 0; g < kGroups; ++g) weights_[i][g] = weights[g * kGroup + i];
    }
    for (const PerGroup& weight : weights_) {
#pragma omp simd
      for (int g = 0; g < kGroups; ++g) {
        squares[g] += weight[g] * weight[g];
        low_[g] = weight[g] < low_[g] ? weight[g] : low_[g];
      }
    }
    high_ = low_;
    for (int i = 0; i < kGroup; ++i) {
#pragma omp simd
      for (int g = 0; g < kGroups; ++g) {
        // A model suffers more from errors in its large weights.
        const float weight = weights_[i][g];
        importance_[i][g] = std::sqrt(squares[g] / kGroup) + std::abs(weight);
        total_[g] += importance_[i][g];
        total_weight_[g] += importance_[i][g] * weight;
        high_[g] = weight > high_[g] ? weight : high_[g];
      }
    }
  }

  // Grids that cut each group's range into `steps`, with `slack` of a step below the first code.
  Grids spanning(float steps, float slack) const {
    Grids grids;
#pragma omp simd
    for (int g = 0; g < kGroups; ++g) {
      grids.scale[g] = (high_[g] - low_[g]) / steps;
      grids.min[g] = -low_[g] - slack * grids.scale[g];
    }
    return grids;
  }

  // Rounds each weight to its nearest code.
  Moments moments(const Grids& grids) const {
    PerGroup inverse, offset;
#pragma omp simd
    for (int g = 0; g < kGroups; ++g) {
      inverse[g] = inverse_or_zero(grids.scale[g]);
      offset[g] = grids.min[g] * inverse[g];
    }
    Moments sums;
    for (int i = 0; i < kGroup; ++i) {
#pragma omp simd
      for (int g = 0; g < kGroups; ++g) {
        const float code = nearest_within(weights_[i][g] * inverse[g] + offset[g], 0, kTopCode);
        const float term = importance_[i][g] * code;
        sums.code[g] += term;
        sums.code_squared[g] += term * code;
        sums.code_weight[g] += term * weights_[i][g];
      }
    }
    return sums;
  }

  // The least-squares grids for the codes behind `m`. A block cannot store a negative min.
  Grids fit(const Moments& m) const {
    Grids grids;
#pragma omp simd
    for (int g = 0; g < kGroups; ++g) {
      const float determinant = total_[g] * m.code_squared[g] - m.code[g] * m.code[g];
      const float min = (m.code[g] * m.code_weight[g] - m.code_squared[g] * total_weight_[g]) *
                        inverse_or_zero(determinant);
      grids.min[g] = min > 0 ? min : 0;
      grids.scale[g] =
          (m.code_weight[g] + grids.min[g] * m.code[g]) * inverse_or_zero(m.code_squared[g]);
    }
    return grids;
  }

  // The squared error of the codes behind `m` on these grids, less a constant of the group.
  PerGroup error(const Grids& grids, const Moments& m) const {
    PerGroup error;
#pragma omp simd
    for (int g = 0; g < kGroups; ++g) {
      const float scale = grids.scale[g], min = grids.min[g];
      error[g] = scale * (scale * m.code_squared[g] - 2 * (m.code_weight[g] + min * m.code[g])) +
                 min * (min * total_[g] + 2 * total_weight_[g]);
    }
    return error;
  }

 private:
  PerGroup weights_[kGroup], importance_[kGroup];
  PerGroup low_{}, high_{};  // `low_` is at most 0
  PerGroup total_{}, total_weight_{};
};

// The best of the candidates offered, for each group.
struct Best {
  Grids grids;
  PerGroup error;

  Best() { error.fill(INFINITY); }

  void offer(const Grids& candidate, const PerGroup& candidate_error) {
#pragma omp simd
    for (int g = 0; g < kGroups; ++g) {
      const bool better = candidate_error[g] < error[g];
      grids.scale[g] = better ? candidate.scale[g] : grids.scale[g];
      grids.min[g] = better ? candidate.min[g] : grids.min[g];
      error[g] = better ? candidate_error[g] : error[g];
    }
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
    for (const float slack : {-0.15F, 0.2F}) {
      refine(groups.spanning(steps, slack + (steps - kTopCode) / 2));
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
      Grids codes, grids;
#pragma omp simd
      for (int g = 0; g < kGroups; ++g) {
        codes.scale[g] =
            nearest_within(ideal.scale[g] * inverse_or_zero(d) + scale_side, 0, kTopScaleCode);
        codes.min[g] =
            nearest_within(ideal.min[g] * inverse_or_zero(dmin) + min_side, 0, kTopScaleCode);
        grids.scale[g] = codes.scale[g] * d;
        grids.min[g] = codes.min[g] * dmin;
      }
      best.offer(codes, groups.error(grids, groups.moments(grids)));
    }
  }
  return best.grids;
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
  block = {};
  if (!std::isfinite(largest_size(weights, BlockQ4_K::kSize))) {
    block.d = Half::nearest(NAN);
    return;
  }
  const Groups groups(weights);
  const Grids ideal = search_grids(groups);
  block.d = Half::nearest(std::ranges::max(ideal.scale) / kTopScaleCode);
  block.dmin = Half::nearest(std::ranges::max(ideal.min) / kTopScaleCode);
  block.pairs =
      pack_scale_codes(search_scale_codes(groups, ideal, block.d.value(), block.dmin.value()));

  for (int g = 0; g < kGroups; ++g) {
    const float inverse = inverse_or_zero(group_scale(block, g)), min = group_min(block, g);
    uint8_t* run = &block.low[g / 2 * kGroup];
#pragma omp simd
    for (int i = 0; i < kGroup; ++i) {
      const float code = nearest_within((weights[g * kGroup + i] + min) * inverse, 0, kTopCode);
      run[i] |= static_cast<int>(code) << (g % 2 * 4);
    }
  }
}

}  // namespace

void quantise(const float* weights, BlockQ8_0& block) { quantise_q8_0(weights, block); }
void quantise(const float* weights, BlockQ4_K& block) { quantise_q4_k(weights, block); }

}  // namespace llamarada::cpu
