#include "src/engine/speed.h"

#include <algorithm>

namespace llamarada {
namespace {

// Cached positions that a sequence's timed tokens attend to, summed over the layers.
int64_t n_positions_read(const Outcome& outcome, const Config& config) {
  int64_t n_read = 0;
  for (const LayerConfig& layer : config.layers) {
    for (int step = 1; step < outcome.n_generated; ++step) {
      const int length = outcome.n_prompt + step;
      n_read += layer.window > 0 ? std::min(length, layer.window) : length;
    }
  }
  return n_read;
}

}  // namespace

Speed speed_of(std::span<const Outcome> batch, const Config& config, const BackendInfo& info) {
  if (batch.empty() || std::ranges::count(batch, 0, &Outcome::n_generated) > 0) return {};
  const auto earliest = [&](auto time) { return std::ranges::min(batch, {}, time).*time; };
  const auto latest = [&](auto time) { return std::ranges::max(batch, {}, time).*time; };

  const double position_bytes =
      static_cast<double>(info.page_bytes) / kPageSize / config.n_layers();
  double n_prefilled = 0, n_decoded = 0, n_row_steps = 0, kv_bytes = 0;
  for (const Outcome& outcome : batch) {
    n_prefilled += outcome.n_prompt - outcome.n_cached;
    n_decoded += outcome.n_generated - 1;
    n_row_steps += outcome.n_steps - 1;
    kv_bytes += position_bytes * static_cast<double>(n_positions_read(outcome, config));
  }

  Speed speed;
  speed.first_token_s =
      seconds_between(earliest(&Outcome::submitted), latest(&Outcome::first_token));
  speed.prefill_tok_s = n_prefilled / speed.first_token_s;
  if (n_decoded > 0) {
    const double seconds =
        seconds_between(earliest(&Outcome::first_token), latest(&Outcome::last_token));
    const int n_steps = std::ranges::max(batch, {}, &Outcome::n_steps).n_steps - 1;
    speed.decode_tok_s = n_decoded / seconds;
    speed.step_s = seconds / n_steps;
    speed.tokens_per_step = n_decoded / n_row_steps;
    speed.bandwidth_gb_s =
        (static_cast<double>(info.weight_bytes * n_steps) + kv_bytes / speed.tokens_per_step) /
        seconds / 1e9;
  }
  return speed;
}

}  // namespace llamarada
