// The checks that a request must pass.
#pragma once

#include "llamarada/request.h"

namespace llamarada {

// Each throws Error, naming the field and its range.
void validate(const Sampling& sampling);
void validate(const Request& request, int vocab_size, int context);

}  // namespace llamarada
