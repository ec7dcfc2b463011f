// How a token is chosen. The order is bias, penalties, temperature, top-k, top-p, min-p.
#pragma once

#include <cstdint>

namespace llamarada {

using Token = int32_t;

struct Sampling {
  float temperature = 1;  // 0: greedy
  int32_t top_k = 0;      // 0: all
  float top_p = 1;        // 0 or 1: all
  float min_p = 0;
  float repetition_penalty = 1;  // on tokens of the prompt and the reply
  float presence_penalty = 0;    // on tokens of the reply
  float frequency_penalty = 0;   // on tokens of the reply, for each use
  uint32_t choice = 0;           // tells apart replies that share a seed
  uint64_t seed = 0;

  constexpr bool has_top_p() const { return top_p > 0 && top_p < 1; }
  constexpr bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

struct LogitBias {
  Token token;
  float bias;
};

// For a model that recommends nothing: llama2.c's.
constexpr Sampling kDefaultSampling = {.temperature = 1, .top_p = 0.9F};

// Never 0.
uint64_t fresh_seed();

}  // namespace llamarada
