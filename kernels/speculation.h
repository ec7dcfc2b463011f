// What speculation is, for both back ends.
//
// A step runs a sequence's next token and some guesses of those after it, as consecutive rows, and
// samples every row just as a plain step at that position would. A row's sample counts if each
// guess before it was sampled too. So guesses change how many tokens a step gives, and never which.
//
// `history` is a sequence's tokens, from position 0 to that of its next row.
#pragma once

#include <cstdint>

#include "kernels/portable.h"
#include "src/base/token.h"

namespace llamarada {

// In a step with guesses, over all its sequences. They are the columns of one tensor-core product.
constexpr int kMaxCheckedRows = 8;

// Lookup guesses that the text goes on as it did after the earlier place that is most like its end.
struct Match {
  static constexpr int kWindow = 16;  // tokens compared

  // A bit for each token that is the same, with the last token's highest. So the longest exact
  // match wins, and where an edit has just replaced a word, lookup still keeps its place.
  uint16_t agreement = 0;
  int end = 0;  // the position of its last token

  // The best match has the highest rank: the closest, and of those the latest.
  LLAMARADA_SHARED uint64_t rank() const { return static_cast<uint64_t>(agreement) << 32 | end; }
  LLAMARADA_SHARED static Match of_rank(uint64_t rank) {
    return {static_cast<uint16_t>(rank >> 32), static_cast<int>(rank & 0xffffffff)};
  }
};

// Compares the tokens up to `end` with those up to `position`, which is larger. If the last two
// both differ, as they nearly always do, nothing agrees.
LLAMARADA_SHARED Match match_at(const Token* history, int position, int end) {
  const auto same = [&](int back) {
    return back <= end && history[end - back] == history[position - back];
  };
  if (!same(0) && !same(1)) return {0, end};
  int agreement = 0;
  for (int back = 0; back < Match::kWindow; ++back) agreement = 2 * agreement + same(back);
  return {static_cast<uint16_t>(agreement), end};
}

// Guess i, from 0. What follows a match may run into the guesses themselves, and then repeats.
LLAMARADA_SHARED Token guess_from(const Token* history, int position, const Match& match, int i) {
  return position == 0 ? history[0] : history[match.end + 1 + i % (position - match.end)];
}

// How many of a sequence's samples count. Row i ran `token_of(i)` and sampled `samples[i]`.
template <class TokenOf>
LLAMARADA_SHARED int count_accepted(const Token* samples, int n_guesses, const TokenOf& token_of) {
  int count = 1;
  while (count <= n_guesses && samples[count - 1] == token_of(count)) ++count;
  return count;
}

}  // namespace llamarada
