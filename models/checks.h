// What both back ends check before a call's arguments reach a kernel. Each throws Error.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <string_view>

#include "models/backend.h"
#include "src/base/error.h"

namespace llamarada {

// Returns the number of ids that may be sampled.
int check_options(const Config& config, const BackendOptions& options);

// `value` must also be finite. `range` says in words what holds.
template <class Number>
void check_number(bool holds, std::string_view name, Number value, std::string_view range) {
  if (!holds || !std::isfinite(value)) fail("{} is {}; it must be {}", name, value, range);
}

void check_tokens(int vocab_size, std::span<const Token> tokens);
void check_page(const BackendInfo& info, int32_t page);
void check_page(const BackendInfo& info, int32_t page, size_t buffer_bytes);
void check_mapping(const BackendInfo& info, int slot, int first_entry,
                   std::span<const int32_t> pages);

// Returns the number of rows whose logits are wanted; `n_logits` counts floats.
int check_chunk(const Config& config, const BackendInfo& info, const Chunk& chunk, size_t n_logits);

void check_sampling(const Sampling& sampling);
void check_sampling(const Config& config, const BackendInfo& info, int slot,
                    const Sampling& sampling, std::span<const LogitBias> biases);
void check_text(const Config& config, const BackendInfo& info, std::span<const Token> prompt,
                std::span<const Token> reply);

// Each row needs a slot of its own. No rows at all pass.
void check_rows(const Config& config, const BackendInfo& info, std::span<const Row> rows);
// For each sequence of a step that has `n_rows`.
int max_guesses(int n_rows);
// `farthest_rows` are where the rows would be if every guess of the steps in flight were right.
void check_step(const Config& config, const BackendInfo& info, std::span<const Row> farthest_rows,
                int n_guesses);
void check_logits_row(const Config& config, int n_rows, int row, size_t n_logits);

}  // namespace llamarada
