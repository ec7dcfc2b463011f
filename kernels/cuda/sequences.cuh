// How samples move sequences on. One thread calls these for a row.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/sequences.h"

namespace llamarada::cuda {

// How many of a sequence's guesses up to `position` are `token`.
__device__ inline int count_guessed(const Sequences& sequences, int sequence, int position,
                                    Token token) {
  const Row* rows = sequences.rows + sequence * sequences.width;
  int count = 0;
#pragma unroll 1
  for (int i = position - rows[0].position; i > 0; --i) count += rows[i].token == token ? 1 : 0;
  return count;
}

// A draft's sample becomes its own next row, and a row for the model to check.
__device__ inline void take_guess(const Sequences& sequences, int sequence, Row& draft_row,
                                  Token sample) {
  draft_row.token = max(sample, 0);
  ++draft_row.position;
  Row* rows = sequences.rows + sequence * sequences.width;
  rows[draft_row.position - rows[0].position] = draft_row;
}

// The last of a sequence's rows to call this hands the host the samples that count, and calls
// `on_token` for each. Nothing else rolls the cache back: later steps write over wrong guesses.
// After non-finite logits a sequence goes on with token 0.
template <class OnToken>
__device__ inline void take_sample(const Sequences& sequences, int index, Row row, Token sample,
                                   const OnToken& on_token) {
  const auto emit = [&](int sequence, Token token, bool is_last) {
    sequences.sampled_at(sequence, row.position) = token + (is_last ? 0 : Sequences::kMoreFollow);
    row.token = max(token, 0);
    sequences.history(row.slot)[++row.position] = row.token;
    on_token(row.token);
    if (is_last) sequences.next[sequence] = row;
  };
  const int n_guesses = sequences.width - 1;
  if (n_guesses == 0) return emit(index, sample, true);

  const int sequence = index / sequences.width;
  sequences.samples[index] = sample;
  if (ordered_increment(sequences.arrivals + sequence, n_guesses) != n_guesses) return;
  const Row* rows = sequences.rows + sequence * sequences.width;
  const Token* samples = sequences.samples + sequence * sequences.width;
  const int count = count_accepted(samples, n_guesses, [&](int i) { return rows[i].token; });
  row = rows[0];
  for (int i = 0; i < count; ++i) emit(sequence, samples[i], i == count - 1);
}

}  // namespace llamarada::cuda
