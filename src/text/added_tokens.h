#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "src/text/vocabulary.h"

namespace llamarada {

// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  // A stretch of plain text, which may be empty, and the token that ends it.
  struct Stretch {
    std::string_view text;
    std::optional<Token> token;  // none for the last
  };

  void add(const AddedToken& token, bool control);

  // A control token counts only if `trusted`, a flag for each byte or empty, covers all of it.
  std::vector<Stretch> cut(std::string_view text, const std::vector<bool>& trusted = {}) const;

 private:
  // Of a trie, with the root at 0.
  struct Node {
    std::optional<Token> token;
    bool control = false;
    bool lstrip = false;
    bool rstrip = false;
  };
  struct Match {
    const Node* node = nullptr;
    size_t end = 0;
  };

  static uint64_t edge(size_t node, char byte) { return node << 8 | static_cast<uint8_t>(byte); }
  Match longest_at(size_t start, std::string_view text, const std::vector<bool>& trusted) const;

  std::vector<Node> nodes_ = std::vector<Node>(1);
  std::unordered_map<uint64_t, size_t> children_;  // by edge()
  std::bitset<256> first_bytes_;
};

}  // namespace llamarada
