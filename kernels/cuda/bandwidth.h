// The ceiling that decode is measured against.
#pragma once

#include "kernels/cuda/runtime.h"

namespace llamarada::cuda {

// Times a plain read of up to 4 GiB of free device memory, in bytes a second.
double measure_read_limit(const Gpu& gpu);

}  // namespace llamarada::cuda
