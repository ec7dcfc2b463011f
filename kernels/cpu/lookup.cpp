#include "kernels/cpu/lookup.h"

#include <algorithm>

namespace llamarada::cpu {

// No index: reading one token a position is nothing beside attention, which reads its keys.
Match best_match(std::span<const Token> history) {
  const int position = static_cast<int>(history.size()) - 1;
  Match best{0, std::max(position - 1, 0)};
  for (auto next = history.rbegin() + 1; best.length < Match::kLongest; ++next) {
    next = std::find(next, history.rend(), history.back());
    if (next == history.rend()) break;
    const Match match =
        match_at(history.data(), position, static_cast<int>(history.rend() - next) - 1);
    if (match.rank() > best.rank()) best = match;
  }
  return best;
}

}  // namespace llamarada::cpu
