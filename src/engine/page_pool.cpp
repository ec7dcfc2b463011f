#include "src/engine/page_pool.h"

#include <algorithm>
#include <utility>

#include "kernels/step.h"

namespace llamarada {

PagePool::PagePool(int n_pages) : nodes_(n_pages + 2) {
  for (Page page = 0; page < n_pages; ++page) nodes_[page].place = idle_.insert(idle_.end(), page);
}

PagePool::Prefix PagePool::longest_prefix(std::span<const Token> tokens, bool long_rope) const {
  // Siblings may hold equal tokens, so this is a search rather than a walk.
  Prefix prefix;
  Page last = root(long_rope);
  std::vector<std::pair<Page, int>> open = {{last, 0}};  // a page matched whole, and its end
  while (!open.empty()) {
    const auto [parent, start] = open.back();
    open.pop_back();
    for (const Page page : nodes_[parent].children) {
      const std::vector<Token>& held = nodes_[page].tokens;
      const int n_equal =
          static_cast<int>(std::ranges::mismatch(held, tokens.subspan(start)).in1 - held.begin());
      if (start + n_equal > prefix.n_tokens) {
        prefix.n_tokens = start + n_equal;
        last = page;
      }
      if (n_equal == kPageSize) open.emplace_back(page, start + kPageSize);
    }
  }
  for (; last != root(long_rope); last = nodes_[last].parent) prefix.pages.push_back(last);
  std::ranges::reverse(prefix.pages);
  return prefix;
}

Page PagePool::take() {
  const Page page = idle_.front();
  Node& node = nodes_[page];
  if (!node.tokens.empty()) std::erase(nodes_[node.parent].children, page);
  node.tokens.clear();
  share(page);
  return page;
}

void PagePool::share(Page page) {
  Node& node = nodes_[page];
  if (node.n_holders++ == 0) held_.splice(held_.end(), idle_, node.place);
}

void PagePool::publish(std::span<const Page> table, std::span<const Token> cached, bool long_rope) {
  Page parent = root(long_rope);
  for (const Page page : table) {
    if (cached.empty()) break;
    const auto tokens = cached.first(std::min<size_t>(cached.size(), kPageSize));
    Node& node = nodes_[page];
    node.tokens.reserve(kPageSize);  // first, so that a lack of memory leaves the tree whole
    if (node.tokens.empty()) {
      node.parent = parent;
      nodes_[parent].children.push_back(page);
    }
    node.tokens.assign(tokens.begin(), tokens.end());
    cached = cached.subspan(tokens.size());
    parent = page;
  }
}

void PagePool::release(std::span<const Page> table) {
  for (size_t i = table.size(); i-- > 0;) {
    Node& node = nodes_[table[i]];
    if (--node.n_holders > 0) continue;
    idle_.splice(node.tokens.empty() ? idle_.begin() : idle_.end(), held_, node.place);
  }
}

}  // namespace llamarada
