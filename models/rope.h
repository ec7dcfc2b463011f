// The frequencies of rotary embeddings, from the settings that files record.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "models/config.h"

namespace llamarada {

// How a model trained on `original_context` positions is stretched to `factor` times as many.
enum class RopeScaling : uint8_t {
  kNone,
  kLinear,    // every pair slows by the factor
  kLlama3,    // slow pairs do and fast ones do not, with a blend by the number of turns
  kYarn,      // the same, with a blend by the pair's index, and a larger magnitude
  kLongRope,  // each pair has a divisor for short sequences and another for long ones
};

struct RopeSettings {
  int n_pairs = 0;
  double theta = 1e4;
  RopeScaling scaling = RopeScaling::kNone;
  double factor = 1;
  int original_context = 0;
  // The blend is over the pairs that turn between so many times in the original context.
  double slow_turns = 1, fast_turns = 0;
  bool whole_pairs = true;          // YaRN: the blend starts and ends at an integer index
  std::optional<double> magnitude;  // when not given, it follows from the scaling
  // [n_pairs] or empty. GGUF stores llama3 scaling as divisors too.
  std::vector<float> divisors, long_divisors;
};

constexpr double kLlama3FastTurns = 4, kYarnFastTurns = 32;
constexpr int kLlama3OriginalContext = 8192;

double yarn_magnitude(double factor, double strength = 1);

Rope make_rope(const RopeSettings& settings);

}  // namespace llamarada
