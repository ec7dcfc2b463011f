// The figures that every front end reports, measured one way.
#pragma once

#include <span>

#include "models/backend.h"
#include "src/engine/request.h"

namespace llamarada {

// By the wall clock, for all sequences together. A figure with no tokens behind it is 0.
struct Speed {
  double first_token_s = 0;  // from submission until every sequence has its first token
  double prefill_tok_s = 0;  // prompt tokens that were not cached, over that time
  double decode_tok_s = 0;   // the tokens after each sequence's first
  double bandwidth_gb_s =
      0;  // while decoding: the weights once a step, and each row's keys and values
};

// Of requests that were submitted together and ran as one batch.
Speed speed_of(std::span<const Outcome> batch, const Config& config, const BackendInfo& info);

}  // namespace llamarada
