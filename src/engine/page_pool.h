// Who holds each page of the KV cache, and what the pages remember.
//
// Published pages form a tree: a page's parent holds the positions before it, so a path from the
// root spells a prefix. A page that no sequence holds is idle. It stays in the tree, for later
// prompts to find, until it is taken for something else.
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "src/base/token.h"

namespace llamarada {

using Page = int32_t;

class PagePool {
 public:
  struct Prefix {
    std::vector<Page> pages;  // the last may match only in part
    int n_tokens = 0;
  };

  explicit PagePool(int n_pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  int n_idle() const { return static_cast<int>(idle_.size()); }
  bool is_idle(Page page) const { return nodes_[page].n_holders == 0; }

  Prefix longest_prefix(std::span<const Token> tokens, bool long_rope) const;

  // An empty page if there is one, else the least recently used. One must be idle.
  Page take();
  // A full page, whose ancestors the caller holds too.
  void share(Page page);
  // `table` is all the pages of a sequence, in order.
  void publish(std::span<const Page> table, std::span<const Token> cached, bool long_rope);
  void release(std::span<const Page> table);

 private:
  struct Node {
    std::vector<Token> tokens;  // at most kPageSize; empty: not in the tree
    Page parent = 0;
    std::vector<Page> children;
    int n_holders = 0;
    std::list<Page>::iterator place;  // in idle_ or held_
  };

  // Keys turned by the long frequencies are other keys, so they have a tree of their own.
  Page root(bool long_rope) const { return static_cast<Page>(nodes_.size()) - (long_rope ? 1 : 2); }

  std::vector<Node> nodes_;  // [n_pages], then the two roots
  // idle_ is in the order of eviction. A page is released before its parent, so the first is a
  // leaf.
  std::list<Page> idle_, held_;
};

}  // namespace llamarada
