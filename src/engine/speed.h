// The figures that every front end reports, measured one way.
#pragma once

#include <span>

#include "models/backend.h"
#include "src/engine/request.h"

namespace llamarada {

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

// Of requests that were submitted together and ran as one batch.
Speed speed_of(std::span<const Outcome> batch, const Config& config, const BackendInfo& info);

}  // namespace llamarada
