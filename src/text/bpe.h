// Byte-pair encoding of single words.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <queue>
#include <string_view>
#include <vector>

#include "src/text/vocabulary.h"

namespace llamarada {

// The vocabulary, indexed for merging. Two neighbours are a range of the word's bytes, so a merge
// is found by its text, and one table serves files that list merges and files that give scores.
class MergeTable {
 public:
  static constexpr Token kNone = -1;

  struct Joined {
    Token token = kNone;
    uint32_t order = 0;  // the lowest merges first
  };

  explicit MergeTable(const Vocabulary& vocabulary);  // keeps a reference

  Token find(std::string_view text) const { return slots_[slot_of(text)].token; }
  Joined join(std::string_view text, uint32_t left_size) const;
  Token byte_token(char byte) const { return byte_tokens_[static_cast<uint8_t>(byte)]; }
  // SmolLM2 has no token for a few control codes. It was trained with them left out before merging.
  bool leaves_out(char byte) const {
    return byte_token(byte) == kNone && vocabulary_.alphabet == Alphabet::kBytes &&
           !vocabulary_.unknown;
  }

  // False if no piece holds these bytes side by side, so that no merge crosses between them.
  bool may_join(char left, char right) const { return byte_pairs_[pair_index(left, right)]; }

  // No encoding of this normalised text is shorter. Takes one pass, and no merging.
  size_t fewest_tokens(std::string_view text) const;

 private:
  struct Slot {
    uint32_t hash = 0;
    Token token = kNone;
  };
  // One way to make a token, linked to the others.
  struct Recipe {
    uint32_t left_size = 0;
    int32_t next = kNone;
  };

  static size_t pair_index(char left, char right) {
    return static_cast<uint8_t>(left) << 8 | static_cast<uint8_t>(right);
  }
  size_t slot_of(std::string_view text) const;  // that holds it, or the empty one that would
  void index_piece(Token token);

  const Vocabulary& vocabulary_;
  std::vector<Slot> slots_;            // open addressing; a power of two, at most half full
  std::vector<Recipe> recipes_;        // by rank
  std::vector<int32_t> first_recipe_;  // by token
  std::array<Token, 256> byte_tokens_{};
  std::bitset<1 << 16> byte_pairs_;
  size_t longest_piece_ = 1;  // bytes
};

// Appends the tokens of words to a list, in O(n log n) of a word's bytes. For one thread.
class WordEncoder {
 public:
  WordEncoder(const Vocabulary& vocabulary, const MergeTable& table, std::vector<Token>& tokens)
      : vocabulary_(vocabulary), table_(table), tokens_(tokens) {}

  void encode(std::string_view word);

 private:
  // A stretch of the run that is one token so far; stored at the offset of its first byte.
  struct Symbol {
    uint32_t previous;
    uint32_t end;
    Token token;                   // none until it has merged
    MergeTable::Joined with_next;  // none once it is merged into the one before
  };

  uint32_t symbol_size(std::string_view text) const;
  void merge(std::string_view run);
  void propose(std::string_view run, uint32_t start);
  void emit_missing(std::string_view symbol);

  const Vocabulary& vocabulary_;
  const MergeTable& table_;
  std::vector<Token>& tokens_;
  std::vector<Symbol> symbols_;
  // Merges to try, as order << 32 | start, so that the leftmost wins a tie.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue_;
};

}  // namespace llamarada
