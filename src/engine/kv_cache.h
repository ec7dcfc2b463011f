// Gives sequences their slots and pages on a back end, and takes them away again.
#pragma once

#include <vector>

#include "models/backend.h"
#include "src/engine/page_pool.h"
#include "src/engine/sequence.h"

namespace llamarada {

class KvCache {
 public:
  explicit KvCache(Backend& backend);

  int n_idle_pages() const { return pool_.n_idle(); }

  // Gives a sequence a slot and pages for all its tokens, filled with what it saved or else with
  // the longest prefix that it may reuse. False, with nothing changed, unless `n_spare` pages stay
  // idle.
  bool attach(Sequence& sequence, int n_spare);
  // Makes sure that a position, at most one past the mapped ones, has a page. False if none is
  // idle.
  bool reach(Sequence& sequence, int position);
  // Offers its cached positions to other sequences.
  void publish(const Sequence& sequence);
  // Copies its cached positions to the host, for attach to restore to the bit.
  void save(Sequence& sequence);
  void detach(Sequence& sequence);

 private:
  PagePool::Prefix reusable_prefix(const Sequence& sequence) const;

  Backend& backend_;
  PagePool pool_;
  std::vector<int> free_slots_;
};

}  // namespace llamarada
