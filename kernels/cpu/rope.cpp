#include "kernels/cpu/rope.h"

#include <cmath>

namespace llamarada::cpu {

void rope_turns(int position, std::span<const float> frequencies, float magnitude, Turn* turns) {
  for (const float frequency : frequencies) {
    const float angle = static_cast<float>(position) * frequency;
    *turns++ = {std::cos(angle) * magnitude, std::sin(angle) * magnitude};
  }
}

void rope(float* heads, int n_heads, int head_dim, std::span<const Turn> turns,
          RopePairing pairing) {
  const bool halves = pairing == RopePairing::kHalves;
  const size_t stride = halves ? 1 : 2, to_partner = halves ? turns.size() : 1;
  for (int head = 0; head < n_heads; ++head, heads += head_dim) {
    for (size_t i = 0; i < turns.size(); ++i) {
      float* pair = heads + i * stride;
      const float real = pair[0], imaginary = pair[to_partner];
      pair[0] = real * turns[i].cos - imaginary * turns[i].sin;
      pair[to_partner] = real * turns[i].sin + imaginary * turns[i].cos;
    }
  }
}

}  // namespace llamarada::cpu
