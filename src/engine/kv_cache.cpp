#include "src/engine/kv_cache.h"

#include <algorithm>

namespace llamarada {

KvCache::KvCache(Backend& backend) : backend_(backend), pool_(backend.info().n_pages) {
  for (int slot = backend.info().n_slots; slot-- > 0;) free_slots_.push_back(slot);
}

PagePool::Prefix KvCache::reusable_prefix(const Sequence& sequence) const {
  const Reuse reuse = sequence.request.reuse;
  if (reuse == Reuse::kNothing || !sequence.saved.empty()) return {};
  const int limit = std::min(sequence.size() - 1, sequence.next_logits());
  auto prefix = pool_.longest_prefix(std::span(sequence.tokens).first(limit), sequence.long_rope);
  if (reuse == Reuse::kLongPrefix && prefix.n_tokens < kPageSize) return {};
  return prefix;
}

bool KvCache::attach(Sequence& sequence, int n_spare) {
  if (free_slots_.empty()) return false;
  const PagePool::Prefix prefix = reusable_prefix(sequence);
  const int n_pages = ceil_div(sequence.size(), kPageSize), n_shared = prefix.n_tokens / kPageSize;
  const auto shared = std::span(prefix.pages).first(n_shared);
  const auto n_woken =
      std::ranges::count_if(shared, [&](Page page) { return pool_.is_idle(page); });
  if (n_pages - n_shared + n_woken + n_spare > pool_.n_idle()) return false;

  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  std::vector<Page>& pages = sequence.pages;
  pages.reserve(ceil_div(sequence.last_position + 1, kPageSize));
  pages.assign(shared.begin(), shared.end());
  for (const Page page : shared) pool_.share(page);
  for (int i = n_shared; i < n_pages; ++i) pages.push_back(pool_.take());
  backend_.map_pages(sequence.slot, 0, pages);

  if (sequence.saved.empty()) {
    // A page that matches in part is copied, as the sequence goes on to write in it. Taking pages
    // writes nothing, so the source is intact even if it was among those just taken.
    if (prefix.n_tokens % kPageSize != 0 && prefix.pages.back() != pages[n_shared]) {
      backend_.copy_page(prefix.pages.back(), pages[n_shared]);
    }
    sequence.n_cached = prefix.n_tokens;
    if (sequence.reply().empty()) sequence.outcome.n_cached = prefix.n_tokens;
  }
  for (size_t i = 0; i < sequence.saved.size(); ++i)
    backend_.write_page(pages[i], sequence.saved[i]);
  sequence.saved.clear();
  return true;
}

bool KvCache::reach(Sequence& sequence, int position) {
  const int entry = position / kPageSize;
  if (entry < std::ssize(sequence.pages)) return true;
  if (pool_.n_idle() == 0) return false;
  sequence.pages.push_back(pool_.take());
  backend_.map_pages(sequence.slot, entry, std::span(sequence.pages).last(1));
  return true;
}

void KvCache::publish(const Sequence& sequence) {
  if (sequence.request.reuse == Reuse::kNothing) return;
  pool_.publish(sequence.pages, sequence.cached(), sequence.long_rope);
}

void KvCache::save(Sequence& sequence) {
  for (int i = 0; i < ceil_div(sequence.n_cached, kPageSize); ++i) {
    backend_.read_page(sequence.pages[i], sequence.saved.emplace_back(backend_.info().page_bytes));
  }
}

void KvCache::detach(Sequence& sequence) {
  pool_.release(sequence.pages);
  sequence.pages.clear();
  free_slots_.push_back(sequence.slot);
  sequence.slot = -1;
}

}  // namespace llamarada
