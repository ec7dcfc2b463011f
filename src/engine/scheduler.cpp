#include "src/engine/scheduler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "models/checks.h"
#include "src/base/error.h"
#include "src/engine/request_checks.h"

namespace llamarada {
namespace {

// Bounds the logits of one prefill chunk: 128 MB with a vocabulary of 128K.
constexpr int kMaxLogitRows = 256;
// The queue of steps fills over a few tokens, so that a first token waits for one extra launch.
constexpr int kLaunchesPerStep = 2;
// A step's guesses are settled at its launch, from older text the longer the queue is. So the queue
// is as short as keeps a GPU busy, until this many launches have had none.
constexpr int kShortQueue = 2, kWaryLaunches = 32;

[[noreturn]] void fail_non_finite(int position) {
  fail("the logits at position {} are not finite; the weights are damaged, so get the model again",
       position);
}

}  // namespace

Scheduler::Scheduler(Backend& backend, const Config& config, Guesser guesser)
    : backend_(backend),
      vocab_size_(config.vocab_size),
      long_rope_after_(config.long_rope_after),
      // One sequence alone always fits, so the oldest is never paused and every request ends.
      context_(static_cast<int>(
          std::min<int64_t>(backend.info().context, int64_t{backend.info().n_pages} * kPageSize))),
      guesser_(guesser),
      cache_(backend) {
  in_flight_.reserve(backend.info().max_in_flight);
}

Load Scheduler::load() const {
  return {static_cast<int>(waiting_.size()), static_cast<int>(running_.size()),
          cache_.n_idle_pages(), n_pauses_};
}

void Scheduler::submit(Request request) {
  validate(request, vocab_size_, context_);
  const int n_prompt = static_cast<int>(request.prompt.size());
  request.logits_from = request.logits_from.value_or(n_prompt - 1);

  Sequence sequence{.request = std::move(request), .forecast = Forecast(guesser_)};
  sequence.tokens = std::move(sequence.request.prompt);
  sequence.outcome.n_prompt = n_prompt;
  sequence.outcome.submitted = Clock::now();
  plan(sequence);
  waiting_.push_back(std::move(sequence));
  may_admit_ = true;
}

bool Scheduler::needs_long_rope(const Sequence& sequence) const {
  return long_rope_after_ > 0 && sequence.size() > long_rope_after_;
}

// Sets a sequence up to be computed from its first position.
void Scheduler::plan(Sequence& sequence) const {
  const int n_prompt = sequence.outcome.n_prompt;
  sequence.n_cached = 0;
  sequence.long_rope = needs_long_rope(sequence);
  // The last token to be sampled needs no position of its own.
  int end = n_prompt - 1 + std::min(sequence.request.max_tokens, context_ - n_prompt + 1);
  if (long_rope_after_ > 0 && !sequence.long_rope) end = std::min(end, long_rope_after_);
  sequence.last_position = end - 1;
  sequence.tokens.reserve(end + 1);
}

void Scheduler::step() {
  try {
    drop_cancelled(waiting_);
    drop_cancelled(running_);
    if (std::exchange(may_admit_, false)) admit();
    prefill();
    launch_ahead();
    if (!in_flight_.empty()) {
      collect();
    } else if (!std::ranges::all_of(running_, &Sequence::is_prefilled)) {
      // Or a GPU would be handed all of a long prompt, with no way to cancel it or to get in first.
      backend_.synchronize();
    }
  } catch (...) {
    while (!running_.empty()) {
      running_.front().outcome.error = std::current_exception();
      finish(running_, running_.begin(), Finish::kFailed);
    }
  }
}

void Scheduler::drop_cancelled(Queue& queue) {
  for (auto next = queue.begin(); next != queue.end();) {
    const auto entry = next++;
    const std::atomic<bool>* cancel = entry->request.cancel;
    if (cancel != nullptr && *cancel) finish(queue, entry, Finish::kCancelled);
  }
}

void Scheduler::admit() {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto entry = next++;
    if (prefix_is_coming(*entry)) continue;
    // A spare page for each sequence that may grow keeps a newcomer from being paused at once.
    const int n_spare = static_cast<int>(std::ranges::count_if(running_, &Sequence::may_grow));
    // It counts as running first, so that a failure of the back end ends it too.
    running_.splice(running_.end(), waiting_, entry);
    if (!cache_.attach(*entry, n_spare)) {
      waiting_.splice(next, running_, entry);
      return;
    }
    const Request& request = entry->request;
    backend_.set_sampling(entry->slot, request.sampling, request.biases, entry->prompt(),
                          entry->reply());
    if (entry->is_prefilled()) rows_changed_ = true;
  }
}

// Whether a running sequence is about to compute more of a prefix that this one could reuse.
bool Scheduler::prefix_is_coming(const Sequence& sequence) const {
  if (sequence.request.reuse == Reuse::kNothing || !sequence.saved.empty()) return false;
  return std::ranges::any_of(running_, [&](const Sequence& other) {
    if (other.is_prefilled() || other.request.reuse == Reuse::kNothing) return false;
    const int end = std::min(other.n_cached + kPageSize, other.size() - 1);
    return end >= kPageSize && end < sequence.size() && other.long_rope == sequence.long_rope &&
           std::equal(other.tokens.begin(), other.tokens.begin() + end, sequence.tokens.begin());
  });
}

// Every prompt advances by a chunk. While other sequences wait for their next token, prompts take
// turns, and stop after about one chunk's worth.
void Scheduler::prefill() {
  const bool is_decoding = std::ranges::any_of(rows_, &std::optional<Entry>::has_value);
  const int64_t round = ++n_prefill_rounds_;
  for (int n_read = 0; !is_decoding || n_read < backend_.info().max_chunk;) {
    auto entry = running_.end();
    for (auto other = running_.begin(); other != running_.end(); ++other) {
      if (other->is_prefilled() || other->prefill_round >= round) continue;
      if (entry == running_.end() || other->prefill_round < entry->prefill_round) entry = other;
    }
    if (entry == running_.end()) return;
    entry->prefill_round = round;
    const int before = entry->n_cached;
    if (survives(entry, [&] { return prefill_chunk(*entry); })) n_read += entry->n_cached - before;
  }
}

std::optional<Finish> Scheduler::prefill_chunk(Sequence& sequence) {
  // Boundaries follow positions alone, so that a prompt's bits never depend on the load.
  const int start = sequence.n_cached, total = sequence.size() - 1;
  int end = std::min(round_up(start + 1, backend_.info().max_chunk), total);
  const int first_logits = std::clamp(sequence.next_logits(), start, end);
  end = std::min(end, first_logits + kMaxLogitRows);

  logits_.resize(static_cast<size_t>(end - first_logits) * vocab_size_);
  const auto tokens = std::span(sequence.tokens).subspan(start, end - start);
  backend_.prefill({sequence.slot, start, tokens, sequence.long_rope}, logits_);
  for (int position = first_logits; position < end; ++position) {
    const size_t row = position - first_logits;
    const auto logits = std::span(logits_).subspan(row * vocab_size_, vocab_size_);
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      fail_non_finite(position);
    }
    sequence.request.on_logits(position, logits);
  }

  sequence.n_cached = end;
  cache_.publish(sequence);
  may_admit_ = true;
  if (end == total) rows_changed_ = true;
  if (sequence.request.on_prefill) sequence.request.on_prefill(end, total);
  return std::nullopt;
}

void Scheduler::launch_ahead() {
  if (rows_changed_) {
    if (!in_flight_.empty()) return;
    set_rows();
  }
  for (int i = 0;
       i < kLaunchesPerStep && std::ssize(in_flight_) < max_in_flight_ && next_step_fits(); ++i) {
    const int n_guesses = choose_n_guesses();
    if (n_guesses > 0) n_wary_launches_ = kWaryLaunches;
    if (n_wary_launches_ > 0 && std::ssize(in_flight_) >= kShortQueue) return;
    n_wary_launches_ = std::max(n_wary_launches_ - 1, 0);

    for (const std::optional<Entry>& row : rows_) {
      if (row && n_guesses > 0) cache_.reach(**row, (*row)->n_cached + n_ahead() + n_guesses);
    }
    backend_.launch(n_guesses);
    in_flight_.push_back(n_guesses);
  }
}

void Scheduler::set_rows() {
  std::array<Row, kMaxDecodeRows> rows{};
  rows_.clear();
  max_in_flight_ = backend_.info().max_in_flight;
  most_guesses_ = kMaxCheckedRows;
  is_fixed_ = false;
  for (auto next = running_.begin(); next != running_.end();) {
    const auto entry = next++;
    if (!entry->is_prefilled()) continue;
    if (entry->request.max_tokens == 0) {
      finish(running_, entry, Finish::kTokenLimit);
      continue;
    }
    rows[rows_.size()] = {entry->slot, entry->n_cached, entry->tokens.back(), entry->long_rope};
    rows_.emplace_back(entry);
    const Request& request = entry->request;
    if (request.on_logits) max_in_flight_ = 1;
    most_guesses_ = std::min(most_guesses_,
                             request.on_logits ? 0 : request.n_guesses.value_or(kMaxCheckedRows));
    is_fixed_ = is_fixed_ || request.n_guesses;
  }
  rows_changed_ = false;
  if (rows_.empty()) return;
  most_guesses_ = std::min(most_guesses_, max_guesses(static_cast<int>(rows_.size())));
  backend_.set_rows(std::span(rows).first(rows_.size()));
}

// The most tokens that the steps in flight may give a sequence.
int Scheduler::n_ahead() const {
  return std::reduce(in_flight_.begin(), in_flight_.end(), static_cast<int>(in_flight_.size()));
}

// Maps the pages that a plain next step needs. If they cannot be had even with no step in flight,
// the youngest sequence gives up its own.
bool Scheduler::next_step_fits() {
  for (const std::optional<Entry>& row : rows_) {
    if (!row) return false;
    Sequence& sequence = **row;
    const int position = sequence.n_cached + n_ahead();
    if (position > sequence.last_position) return false;
    if (cache_.reach(sequence, position)) continue;
    if (in_flight_.empty()) {
      cache_.save(running_.back());
      requeue(std::prev(running_.end()));
      ++n_pauses_;
    }
    return false;
  }
  return !rows_.empty();
}

// Guesses stay within every limit, and take a new page only if all who may need one can have it.
int Scheduler::room_for_guesses() const {
  const bool has_pages =
      cache_.n_idle_pages() >= std::ranges::count_if(running_, &Sequence::may_grow);
  int room = most_guesses_;
  for (const std::optional<Entry>& row : rows_) {
    if (!row) continue;
    const Sequence& sequence = **row;
    // A first token does not wait for guesses.
    if (sequence.reply().empty() && in_flight_.empty()) return 0;
    const int last_mapped = static_cast<int>(sequence.pages.size()) * kPageSize - 1;
    const int last =
        has_pages ? sequence.last_position : std::min(sequence.last_position, last_mapped);
    room = std::min(room, last - sequence.n_cached - n_ahead());
  }
  return room;
}

int Scheduler::choose_n_guesses() const {
  if (most_guesses_ == 0) return 0;
  const int room = room_for_guesses();
  if (is_fixed_) return room;
  // Guesses would wait for a long queue to shorten, so they are judged as if it had.
  const int lag = std::ssize(in_flight_) < kShortQueue ? n_ahead() : kShortQueue - 1;
  Yields yields{};
  for (const std::optional<Entry>& row : rows_) {
    if (row) (*row)->forecast.add_yields(lag, yields);
  }
  return best_n_guesses(yields, room, backend_.info());
}

void Scheduler::collect() {
  const int n_guesses = in_flight_.front();
  in_flight_.erase(in_flight_.begin());
  const std::span<const Sampled> collected = backend_.collect();
  sampled_.assign(collected.begin(), collected.end());
  const Clock::time_point now = Clock::now();

  for (int row = 0; row < std::ssize(rows_); ++row) {
    const std::optional<Entry> occupant = rows_[row];
    if (!occupant) continue;
    const auto entry = *occupant;
    if (!survives(entry, [&] { return accept_step(*entry, row, sampled_[row], n_guesses, now); }))
      continue;
    if (needs_long_rope(*entry) != entry->long_rope) {
      requeue(entry);
      plan(*entry);
    }
  }
}

// Tokens after the one that ends a sequence are dropped, as if they had never been sampled.
std::optional<Finish> Scheduler::accept_step(Sequence& sequence, int row, const Sampled& sampled,
                                             int n_guesses, Clock::time_point now) {
  ++sequence.outcome.n_steps;
  for (const Token token : sampled.tokens()) {
    if (const std::optional<Finish> reason = accept(sequence, row, token, now)) return reason;
  }
  if (most_guesses_ > 0 && !is_fixed_)
    sequence.forecast.learn(sequence.tokens, sampled.count, n_guesses);
  return std::nullopt;
}

std::optional<Finish> Scheduler::accept(Sequence& sequence, int row, Token token,
                                        Clock::time_point now) {
  const Request& request = sequence.request;
  const int position = sequence.n_cached;
  if (token == kNonFiniteLogits) fail_non_finite(position);
  if (position >= sequence.next_logits()) {
    logits_.resize(vocab_size_);
    backend_.read_logits(row, logits_);
    request.on_logits(position, logits_);
  }

  sequence.tokens.push_back(token);
  ++sequence.n_cached;
  Outcome& outcome = sequence.outcome;
  if (outcome.n_generated++ == 0) outcome.first_token = now;
  outcome.last_token = now;

  if (std::ranges::count(request.end_tokens, token) > 0) return Finish::kEndToken;
  if (request.on_token && !request.on_token(token)) return Finish::kStopped;
  if (outcome.n_generated == request.max_tokens) return Finish::kTokenLimit;
  if (sequence.n_cached == context_) return Finish::kContextFull;
  return std::nullopt;
}

// Runs work for one sequence, and finishes it alone if the work throws or returns a reason.
template <class Work>
bool Scheduler::survives(Entry entry, const Work& work) {
  std::optional<Finish> reason;
  try {
    reason = work();
  } catch (...) {
    entry->outcome.error = std::current_exception();
    reason = Finish::kFailed;
  }
  if (reason) finish(running_, entry, *reason);
  return !reason;
}

// Steps in flight may still write to its pages, but only past the positions that it publishes, and
// before anything that their next holder does.
void Scheduler::vacate(Entry entry) {
  may_admit_ = true;
  if (entry->slot < 0) return;
  if (!entry->outcome.error) cache_.publish(*entry);
  cache_.detach(*entry);
  for (std::optional<Entry>& row : rows_) {
    if (row != entry) continue;
    row.reset();
    rows_changed_ = true;
  }
}

void Scheduler::requeue(Entry entry) {
  vacate(entry);
  waiting_.splice(waiting_.begin(), running_, entry);
}

void Scheduler::finish(Queue& queue, Entry entry, Finish reason) {
  vacate(entry);
  Sequence sequence = std::move(*entry);
  queue.erase(entry);
  const Request& request = sequence.request;
  Outcome& outcome = sequence.outcome;
  try {
    if (request.on_last && !outcome.error) request.on_last();
  } catch (...) {
    outcome.error = std::current_exception();
  }
  outcome.finish = outcome.error ? Finish::kFailed : reason;
  if (request.on_finish) request.on_finish(outcome);
}

}  // namespace llamarada
