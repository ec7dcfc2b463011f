// The sampler of kernels/sampling.h. It ends a decode step, and sets up the next.
#pragma once

#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime.h"
#include "kernels/sampling.h"
#include "kernels/step.h"

namespace llamarada::cuda {

struct SlotSampling {
  Sampling sampling;
  bool has_biases = false;
};

// Steps whose tokens may lie uncollected.
constexpr int kSampledSteps = 4;

struct Sampler {
  Floats logits;  // [n_rows, n_tokens]
  int n_tokens = 0;
  Row* rows = nullptr;  // each moves on to its sample, or to token 0 after non-finite logits
  int n_rows = 0;
  const SlotSampling* slots = nullptr;  // [n_slots]
  const float* biases = nullptr;        // [n_slots, n_tokens], read with has_biases
  TokenUse* uses = nullptr;             // [n_slots, n_tokens], read and updated with penalties
  std::byte* scratch = nullptr;         // [n_rows, sampler_scratch_bytes], zeros at first
  Token* sampled = nullptr;             // [kSampledSteps, kMaxDecodeRows], see sampled_index
};

int64_t sampler_scratch_bytes(int n_tokens);

LLAMARADA_SHARED int sampled_index(int row, int position) {
  return position % kSampledSteps * kMaxDecodeRows + row;
}

void sample(const Gpu& gpu, const Sampler& sampler);

}  // namespace llamarada::cuda
