// The state behind the sampler's penalties.
#pragma once

#include <span>
#include <vector>

#include "kernels/sampling.h"

namespace llamarada {

// [vocab_size]. Throws Error on an id outside the vocabulary.
std::vector<TokenUse> count_token_uses(int vocab_size, std::span<const Token> prompt,
                                       std::span<const Token> reply);

}  // namespace llamarada
