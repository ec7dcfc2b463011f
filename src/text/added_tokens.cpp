#include "src/text/added_tokens.h"

#include "src/text/unicode.h"

namespace llamarada {

void AddedTokenFinder::add(const AddedToken& token, bool control) {
  if (token.text.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.text.front()));
  size_t node = 0;
  for (const char byte : token.text) {
    const auto [child, is_new] = children_.try_emplace(edge(node, byte), nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = child->second;
  }
  nodes_[node] = {
      .token = token.id, .control = control, .lstrip = token.lstrip, .rstrip = token.rstrip};
}

AddedTokenFinder::Match AddedTokenFinder::longest_at(size_t start, std::string_view text,
                                                     const std::vector<bool>& trusted) const {
  Match longest;
  if (!first_bytes_[static_cast<uint8_t>(text[start])]) return longest;
  bool all_trusted = !trusted.empty();
  for (size_t at = start, index = 0; at < text.size(); ++at) {
    const auto child = children_.find(edge(index, text[at]));
    if (child == children_.end()) break;
    index = child->second;
    all_trusted = all_trusted && trusted[at];
    const Node& node = nodes_[index];
    if (node.token && (all_trusted || !node.control)) longest = {.node = &node, .end = at + 1};
  }
  return longest;
}

std::vector<AddedTokenFinder::Stretch> AddedTokenFinder::cut(
    std::string_view text, const std::vector<bool>& trusted) const {
  std::vector<Stretch> stretches;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const auto [node, end] = longest_at(at, text, trusted);
    if (node == nullptr) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(start, at - start);
    stretches.push_back({.text = node->lstrip ? trim_end(before) : before, .token = node->token});
    at = start = node->rstrip ? text.size() - trim_start(text.substr(end)).size() : end;
  }
  stretches.push_back({.text = text.substr(start), .token = std::nullopt});
  return stretches;
}

}  // namespace llamarada
