// The sequences of a decode step. They move on in device memory, so a graph replays unchanged.
#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/speculation.h"
#include "kernels/step.h"

namespace llamarada::cuda {

// Steps whose tokens may lie uncollected.
constexpr int kSampledSteps = 4;

struct Sequences {
  static constexpr int kUncollected = kSampledSteps * kMaxCheckedRows;
  static constexpr Token kMoreFollow = 1 << 30;  // is added to a token that is not its step's last

  int count = 0;
  int width = 1;        // the rows of each: its next one, then its guesses
  Row* next = nullptr;  // [count]
  Row* rows = nullptr;  // [count, width]; `next` itself if there are no guesses

  Token* histories = nullptr;  // [n_slots, history_size]
  int history_size = 0;
  Token* sampled = nullptr;  // [count, kUncollected], pinned; see sampled_at

  // Where the rows of a step with guesses meet: [kMaxCheckedRows] each, and zeros at first.
  Token* samples = nullptr;
  unsigned* arrivals = nullptr;

  LLAMARADA_SHARED Token* history(int64_t slot) const { return histories + slot * history_size; }
  LLAMARADA_SHARED Token& sampled_at(int sequence, int position) const {
    return sampled[sequence * kUncollected + position % kUncollected];
  }
};

// Each of these starts a step, so it waits for all earlier work.

// Fills `rows`, with guesses from the history.
void look_up(const Gpu& gpu, const Sequences& sequences);

// Fills the first of each sequence's `rows`, and the rows of a draft model's first pass, which are
// [2, count]: the tokens before the next ones, which it may not have seen, and then the next ones.
void start_draft(const Gpu& gpu, const Sequences& sequences, Row* draft_rows);

}  // namespace llamarada::cuda
