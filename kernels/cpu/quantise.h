// Choosing the block nearest to some weights. A weight that the block cannot hold, NaN too, makes
// it decode as not finite, so that a damaged file still ends in an error.
#pragma once

#include "kernels/blocks.h"

namespace llamarada::cpu {

// `weights` is [Block::kSize].
void quantise(const float* weights, BlockQ8_0& block);
void quantise(const float* weights, BlockQ4_K& block);

}  // namespace llamarada::cpu
