#include "kernels/cpu/lookup.h"

#include <algorithm>

namespace llamarada::cpu {

// No index: reading one token a position is nothing beside attention, which reads its keys.
Match best_match(std::span<const Token> history) {
  const int position = static_cast<int>(history.size()) - 1;
  uint64_t best = 0;
  for (int end = 0; end < position; ++end) {
    best = std::max(best, match_at(history.data(), position, end).rank());
  }
  return Match::of_rank(best);
}

}  // namespace llamarada::cpu
