// The search behind the guesses of kernels/speculation.h.
#pragma once

#include <span>

#include "kernels/speculation.h"

namespace llamarada::cpu {

// The match of highest rank for the end of `history`, which is not empty.
Match best_match(std::span<const Token> history);

}  // namespace llamarada::cpu
