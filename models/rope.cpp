#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace llamarada {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Positions a radian. Rounded to float at each step as transformers does: by position 100,000, the
// last bit of a fast pair's frequency is worth 0.006 radians.
float unscaled_period(const RopeSettings& settings, int pair) {
  const float exponent = static_cast<float>(pair) / static_cast<float>(settings.n_pairs);
  return std::pow(static_cast<float>(settings.theta), exponent);
}

// How far a pair is slowed: 0 leaves it alone, and 1 divides it by the factor.
double slowing(const RopeSettings& settings, int pair) {
  const auto ramp = [](double x, double from, double to) {
    return std::clamp((x - from) / (from == to ? 0.001 : to - from), 0.0, 1.0);
  };
  if (settings.scaling == RopeScaling::kLlama3) {
    const double turns = settings.original_context / (kTurn * unscaled_period(settings, pair));
    return 1 - ramp(turns, settings.slow_turns, settings.fast_turns);
  }
  if (settings.scaling == RopeScaling::kYarn) {
    const auto pair_that_makes = [&](double turns) {
      return settings.n_pairs * std::log(settings.original_context / (kTurn * turns)) /
             std::log(settings.theta);
    };
    double first = pair_that_makes(settings.fast_turns);
    double last = pair_that_makes(settings.slow_turns);
    if (settings.whole_pairs) {
      first = std::floor(first);
      last = std::ceil(last);
    }
    return ramp(pair, std::max(first, 0.0), std::min(last, 2.0 * settings.n_pairs - 1));
  }
  return settings.scaling == RopeScaling::kLinear ? 1 : 0;
}

std::vector<float> frequencies(const RopeSettings& settings, const std::vector<float>& divisors) {
  std::vector<float> result(settings.n_pairs);
  for (int pair = 0; pair < settings.n_pairs; ++pair) {
    const float divisor = divisors.empty() ? 1 : divisors[pair];
    const double plain = 1 / (divisor * unscaled_period(settings, pair));
    const double slowed = plain / settings.factor;
    result[pair] = static_cast<float>(std::lerp(plain, slowed, slowing(settings, pair)));
  }
  return result;
}

double usual_magnitude(const RopeSettings& settings) {
  if (settings.scaling == RopeScaling::kYarn) return yarn_magnitude(settings.factor);
  if (settings.scaling == RopeScaling::kLongRope && settings.factor > 1) {
    return std::sqrt(1 + std::log(settings.factor) / std::log(settings.original_context));
  }
  return 1;
}

}  // namespace

double yarn_magnitude(double factor, double strength) {
  return factor > 1 ? 1 + 0.1 * strength * std::log(factor) : 1;
}

Rope make_rope(const RopeSettings& settings) {
  Rope rope;
  rope.frequencies = frequencies(settings, settings.divisors);
  if (settings.scaling == RopeScaling::kLongRope) {
    rope.long_frequencies = frequencies(settings, settings.long_divisors);
  }
  rope.magnitude = static_cast<float>(settings.magnitude.value_or(usual_magnitude(settings)));
  return rope;
}

}  // namespace llamarada
