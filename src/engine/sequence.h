// A request on its way through the scheduler.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "kernels/step.h"
#include "llamarada/request.h"
#include "src/engine/guess_policy.h"
#include "src/engine/page_pool.h"

namespace llamarada {

struct Sequence {
  Request request;  // its prompt has moved to `tokens`
  Outcome outcome = {};

  std::vector<Token> tokens = {};  // the prompt, then the reply
  int n_cached = 0;                // of `tokens`, those with keys and values: never the last
  bool long_rope = false;
  int last_position = 0;      // beyond which no step may be launched
  int64_t prefill_round = 0;  // the last in which it had a turn
  Forecast forecast;

  int slot = -1;                 // while it runs
  std::vector<Page> pages = {};  // the slot's page table
  // While it is paused: the contents of the pages of its first n_cached positions.
  std::vector<std::vector<std::byte>> saved = {};

  int size() const { return static_cast<int>(tokens.size()); }
  // The last token always runs as a decode row, so it gets the same bits from a cold or warm cache.
  bool is_prefilled() const { return n_cached == size() - 1; }
  bool may_grow() const { return last_position / kPageSize >= std::ssize(pages); }
  std::span<const Token> cached() const { return std::span(tokens).first(n_cached); }
  std::span<const Token> prompt() const { return std::span(tokens).first(outcome.n_prompt); }
  std::span<const Token> reply() const { return std::span(tokens).subspan(outcome.n_prompt); }

  // The first position whose logits the request is still owed, or one that is never reached.
  int next_logits() const {
    if (!request.on_logits) return std::numeric_limits<int>::max();
    return std::max(request.logits_from.value_or(0), reply().empty() ? 0 : size() - 1);
  }
};

}  // namespace llamarada
