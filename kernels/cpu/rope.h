// Rotary position embedding.
#pragma once

#include <span>

#include "kernels/step.h"

namespace llamarada::cpu {

// A complex factor: the cosine and sine of an angle, times a magnitude.
struct Turn {
  float cos, sin;
};

// Pair i's angle is the float product `position * frequencies[i]`. `turns` is [n_pairs].
void rope_turns(int position, std::span<const float> frequencies, float magnitude, Turn* turns);

// Turns the first `2 * turns.size()` values of each head in place. `heads` is [n_heads, head_dim].
void rope(float* heads, int n_heads, int head_dim, std::span<const Turn> turns,
          RopePairing pairing);

}  // namespace llamarada::cpu
