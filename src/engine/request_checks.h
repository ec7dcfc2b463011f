// The checks that a request must pass.
#pragma once

#include "llamarada/request.h"

namespace llamarada {

// Throws Error, naming the field and its range.
void validate(const Request& request, int vocab_size, int context);

}  // namespace llamarada
