#include "src/server/metrics.h"

#include <algorithm>
#include <string_view>

#include "src/base/format.h"

namespace llamarada::server {
namespace {

// In the order of Finish.
constexpr std::array kEndings = {"end_token",    "stop_string", "token_limit",
                                 "context_full", "cancelled",   "failed"};
static_assert(kEndings.size() == std::tuple_size_v<decltype(Metrics::n_ended)>);

class Exposition {
 public:
  // Starts a metric, to which the samples that follow belong.
  Exposition& metric(std::string_view type, std::string_view name, std::string_view help) {
    name_ = formatted("llamarada_{}", name);
    text += formatted("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
    return *this;
  }

  template <class Number>
  void sample(Number value, std::string_view suffix = "") {
    text += formatted("{}{} {}\n", name_, suffix, value);
  }

  void samples(const Histogram& histogram) {
    int64_t count = 0;
    for (size_t i = 0; i < Histogram::kBounds.size(); ++i) {
      sample(count += histogram.counts[i],
             formatted("_bucket{{le=\"{}\"}}", Histogram::kBounds[i]));
    }
    sample(count += histogram.counts.back(), "_bucket{le=\"+Inf\"}");
    sample(histogram.sum, "_sum");
    sample(count, "_count");
  }

  std::string text;

 private:
  std::string name_;
};

}  // namespace

void Histogram::add(double seconds) {
  ++counts[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum += seconds;
}

void Metrics::add(const Outcome& outcome) {
  n_prompt += outcome.n_prompt;
  n_cached += outcome.n_cached;
  n_generated += outcome.n_generated;
  n_steps += outcome.n_steps;
  ++n_ended[static_cast<int>(outcome.finish)];
  if (outcome.n_generated > 0) {
    first_token.add(seconds_between(outcome.submitted, outcome.first_token));
  }
  if (outcome.n_generated > 1) {
    between_tokens.add(seconds_between(outcome.first_token, outcome.last_token) /
                       (outcome.n_generated - 1));
  }
}

std::string Metrics::text() const {
  Exposition out;
  out.metric("gauge", "sequences_running", "Sequences that hold a slot").sample(load.n_running);
  out.metric("gauge", "sequences_waiting", "Sequences in the queue").sample(load.n_waiting);
  out.metric("gauge", "kv_pages", "Pages of the KV cache").sample(n_pages);
  out.metric("gauge", "kv_pages_held", "Pages that running sequences hold")
      .sample(n_pages - load.n_idle_pages);
  out.metric("counter", "pauses_total", "Times that a sequence gave up its pages")
      .sample(load.n_pauses);
  out.metric("counter", "prompt_tokens_total", "Prompt tokens of ended sequences").sample(n_prompt);
  out.metric("counter", "cached_tokens_total", "Of those, the reused ones").sample(n_cached);
  out.metric("counter", "generated_tokens_total", "New tokens of ended sequences")
      .sample(n_generated);
  out.metric("counter", "steps_total", "Decode steps of ended sequences").sample(n_steps);
  out.metric("gauge", "tokens_per_step",
             "New tokens over steps, since the start; above 1 by guesses")
      .sample(n_steps > 0 ? static_cast<double>(n_generated) / static_cast<double>(n_steps) : 0.);
  out.metric("counter", "sequences_total", "Ended sequences");
  for (size_t i = 0; i < n_ended.size(); ++i) {
    out.sample(n_ended[i], formatted("{{ending=\"{}\"}}", kEndings[i]));
  }
  out.metric("counter", "refusals_total", "Requests that were refused");
  for (const auto& [status, n] : n_refusals) out.sample(n, formatted("{{status=\"{}\"}}", status));
  out.metric("histogram", "first_token_seconds", "From joining the queue to the first token")
      .samples(first_token);
  out.metric("histogram", "between_tokens_seconds", "Each sequence's mean time between tokens")
      .samples(between_tokens);
  return out.text;
}

}  // namespace llamarada::server
