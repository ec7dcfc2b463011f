#include "models/memory_plan.h"

#include <algorithm>
#include <limits>
#include <string>

#include "src/base/error.h"

namespace llamarada {
namespace {

std::string describe_bytes(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 0);
  if (bytes < 100'000'000) return formatted("{} bytes", bytes);
  return formatted("{} bytes ({:.1f} GB)", bytes, static_cast<double>(bytes) / 1e9);
}

}  // namespace

void require_weights_fit(int64_t needed_bytes, int64_t free_bytes) {
  if (needed_bytes <= free_bytes) return;
  fail("the model needs {} and {} are free; use a smaller model or --weights q4_k",
       describe_bytes(needed_bytes), describe_bytes(free_bytes));
}

CachePlan plan_cache(const Config& config, const BackendOptions& options, int64_t page_bytes,
                     int64_t free_bytes) {
  // Keeps every position, rounded up to a page, and every page id within an int.
  constexpr int64_t kMaxPages = std::numeric_limits<int>::max() / kPageSize - 1;
  const int64_t pages_free = std::clamp<int64_t>(free_bytes / page_bytes, 0, kMaxPages);

  const int64_t context_pages = ceil_div<int64_t>(options.context, kPageSize);
  if (options.n_pages > 0 && options.n_pages < context_pages) {
    fail("a context of {} takes {} pages and the cache has {}; ask for more pages", options.context,
         context_pages, options.n_pages);
  }
  const int64_t least_pages = std::max<int64_t>({options.n_pages, context_pages, 1});
  if (least_pages > pages_free) {
    fail("a KV cache of {} positions needs {} and {} are free; {}", least_pages * kPageSize,
         describe_bytes(least_pages * page_bytes), describe_bytes(free_bytes),
         pages_free > 0 ? formatted("use --context {} or less", pages_free * kPageSize)
                        : "use a smaller model or --weights q4_k");
  }

  const int64_t most_pages = options.n_pages > 0 ? options.n_pages : pages_free;
  CachePlan plan{options.context, options.n_pages};
  if (plan.context == 0) {
    plan.context = static_cast<int>(std::min<int64_t>(config.max_context, most_pages * kPageSize));
  }
  if (plan.n_pages == 0) {
    plan.n_pages =
        static_cast<int>(std::min(most_pages, int64_t{options.n_slots} * plan.table_size()));
  }
  return plan;
}

}  // namespace llamarada
