// What a caller asks of the engine, in tokens, and how it ended.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "llamarada/sampling.h"

namespace llamarada {

using Clock = std::chrono::steady_clock;

inline double seconds_between(Clock::time_point from, Clock::time_point to) {
  return std::chrono::duration<double>(to - from).count();
}

enum class Finish : uint8_t {
  kEndToken,
  kStopped,  // by on_token, as for a stop string
  kTokenLimit,
  kContextFull,
  kCancelled,
  kFailed,  // see Outcome::error
};

struct Outcome {
  Finish finish = Finish::kFailed;
  std::exception_ptr error;  // of the model, or thrown by one of the request's callbacks
  int n_prompt = 0;
  int n_cached = 0;     // of the prompt's tokens, those whose keys and values were reused
  int n_generated = 0;  // an end token counts
  int n_steps = 0;      // the decode steps that gave them
  Clock::time_point submitted, first_token, last_token;
};

// How much of a prompt may come from the keys and values of earlier requests. What was computed for
// another prompt agrees with a cold run only to rounding.
enum class Reuse : uint8_t {
  kNothing,     // and nothing is left for later requests
  kLongPrefix,  // a page or more, so that a shared BOS or chat header never changes a seeded text
  kAnyPrefix,
};

// Callbacks are optional, and run on the thread that steps the engine. They may submit requests.
struct Request {
  std::vector<Token> prompt;
  Sampling sampling = {};
  std::vector<LogitBias> biases = {};
  std::vector<Token> end_tokens = {};
  int max_tokens = std::numeric_limits<int>::max();  // new ones; 0 only reads the prompt
  Reuse reuse = Reuse::kLongPrefix;
  // For each step, as far as there is room; by default as many as pay. Guesses never change the
  // text. A step has the fewest that any of its requests asks for, and with on_logits none.
  std::optional<int> n_guesses = {};

  // Any thread or signal handler may set it; the request then ends within a step.
  const std::atomic<bool>* cancel = nullptr;

  // The logits [vocab_size] that follow each position from `logits_from` on, before bias and
  // penalties; by default from the prompt's last. They stay valid during on_token for the token
  // that they gave. The prompt's last position has them only if max_tokens is 1 or more. Asking for
  // them slows decoding, as no step is launched until the last has been read.
  std::function<void(int position, std::span<const float> logits)> on_logits = {};
  std::optional<int> logits_from = {};

  std::function<void(int done, int total)> on_prefill = {};  // in tokens, after each chunk
  std::function<bool(Token)> on_token = {};  // not for an end token; false stops the reply
  std::function<void()> on_last = {};  // when no more tokens will come, unless the request failed
  std::function<void(const Outcome&)> on_finish = {};  // once, last; must not throw
};

}  // namespace llamarada
