// Continuous batching: which sequences run, and the steps that keep a back end busy with them.
//
//   submit -> waiting --admit--> running: prefill by chunks, then one row of every decode step
//                ^                  |
//                +------------------+  paused for lack of pages, or crossed into long RoPE
//
// Decode steps are launched ahead of the one being read. When a row joins or leaves, launching
// stops until the steps in flight have been collected; what they sampled for a finished row is
// dropped. A step with guesses gives one token or several, so pages and limits are held against the
// farthest that the steps in flight may go.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "llamarada/statistics.h"
#include "models/backend.h"
#include "src/engine/kv_cache.h"
#include "src/engine/sequence.h"

namespace llamarada {

// One thread at a time calls it.
class Scheduler {
 public:
  Scheduler(Backend& backend, const Config& config, Guesser guesser = Guesser::kLookup);

  int context() const { return context_; }
  Load load() const;
  bool is_idle() const { return waiting_.empty() && running_.empty() && in_flight_.empty(); }

  // Throws Error for an invalid request, which then gets no callback.
  void submit(Request request);
  // Reads some prompts and collects one decode step. Failures go to the requests that they end.
  void step();

 private:
  using Queue = std::list<Sequence>;
  using Entry = Queue::iterator;

  bool needs_long_rope(const Sequence& sequence) const;
  void plan(Sequence& sequence) const;

  void drop_cancelled(Queue& queue);
  void admit();
  bool prefix_is_coming(const Sequence& sequence) const;

  void prefill();
  std::optional<Finish> prefill_chunk(Sequence& sequence);

  void launch_ahead();
  void set_rows();
  int n_ahead() const;
  bool next_step_fits();
  int room_for_guesses() const;
  int choose_n_guesses() const;
  void collect();
  std::optional<Finish> accept_step(Sequence& sequence, int row, const Sampled& sampled,
                                    int n_guesses, Clock::time_point now);
  std::optional<Finish> accept(Sequence& sequence, int row, Token token, Clock::time_point now);

  template <class Work>
  bool survives(Entry entry, const Work& work);
  void vacate(Entry entry);
  void requeue(Entry entry);
  void finish(Queue& queue, Entry entry, Finish reason);

  Backend& backend_;
  const int vocab_size_, long_rope_after_, context_;
  const Guesser guesser_;
  KvCache cache_;

  Queue waiting_, running_;  // oldest first
  bool may_admit_ = false;   // something has changed since admit last ran
  int64_t n_pauses_ = 0, n_prefill_rounds_ = 0;

  std::vector<std::optional<Entry>> rows_;  // as the back end has them; empty once a row has left
  bool rows_changed_ = false;
  std::vector<int> in_flight_;  // each step's number of guesses, oldest first
  int max_in_flight_ = 1;
  int most_guesses_ = 0;     // that these rows allow
  bool is_fixed_ = false;    // a request has set the number, so no forecast does
  int n_wary_launches_ = 0;  // still to be made with a short queue
  std::vector<Sampled> sampled_;
  std::vector<float> logits_;  // [rows, vocab_size]
};

}  // namespace llamarada
