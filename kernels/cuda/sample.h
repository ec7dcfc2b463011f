// The sampler of kernels/sampling.h. It ends a decode step, and sets up the next.
#pragma once

#include "kernels/cuda/rows.h"
#include "kernels/cuda/sequences.h"
#include "kernels/sampling.h"

namespace llamarada::cuda {

struct SlotSampling {
  Sampling sampling;
  bool has_biases = false;
};

struct Sampler {
  Floats logits;  // [n_rows, n_tokens]
  int n_tokens = 0;
  int n_ids = 0;  // the model's n_tokens; a draft's may be smaller
  Sequences sequences;
  // If set, the logits are a draft model's for these rows, one for each sequence, and give guesses.
  Row* draft_rows = nullptr;
  const SlotSampling* slots = nullptr;  // [n_slots]
  const float* biases = nullptr;        // [n_slots, n_ids], read with has_biases
  TokenUse* uses = nullptr;             // [n_slots, n_ids], read and updated with penalties
  std::byte* scratch = nullptr;         // [n_rows, sampler_scratch_bytes], zeros at first

  LLAMARADA_SHARED const Row* rows() const {
    return draft_rows != nullptr ? draft_rows : sequences.rows;
  }
  LLAMARADA_SHARED int rows_each() const { return draft_rows != nullptr ? 1 : sequences.width; }
};

int64_t sampler_scratch_bytes(int n_ids);

void sample(const Gpu& gpu, const Sampler& sampler);

}  // namespace llamarada::cuda
