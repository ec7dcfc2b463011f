// Fitting a model and its KV cache into a device's memory.
#pragma once

#include <cstdint>

#include "models/backend.h"

namespace llamarada {

// Throws Error, with both figures, if the weights (and scratch) do not fit.
void require_weights_fit(int64_t needed_bytes, int64_t free_bytes);

struct CachePlan {
  int context = 0;
  int n_pages = 0;

  int table_size() const { return ceil_div(context, kPageSize); }  // entries of a slot's table
};

// Settles what `options` leave open. `free_bytes` is all that the cache may take. The pages always
// hold one whole context. Throws Error, with the needed and the free bytes, if what the options
// demand does not fit.
CachePlan plan_cache(const Config& config, const BackendOptions& options, int64_t page_bytes,
                     int64_t free_bytes);

}  // namespace llamarada
