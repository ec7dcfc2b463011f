// How busy an engine is, and how fast it has been.
#pragma once

#include <cstdint>

namespace llamarada {

struct Load {
  int n_waiting = 0, n_running = 0;  // requests
  int n_idle_pages = 0;              // of BackendInfo::n_pages, those that no request holds
  int64_t n_pauses = 0;              // times that a request has had to give up its pages
};

// By the wall clock, for all sequences together. A figure with no tokens behind it is 0.
struct Speed {
  double first_token_s = 0;    // from submission until every sequence has its first token
  double prefill_tok_s = 0;    // prompt tokens that were not cached, over that time
  double decode_tok_s = 0;     // the tokens after each sequence's first
  double step_s = 0;           // of each step after the first
  double tokens_per_step = 0;  // of a sequence, in those steps
  // While decoding: the model's weights and each sequence's keys and values, once a step.
  double bandwidth_gb_s = 0;
};

}  // namespace llamarada
