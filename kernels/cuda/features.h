// What this build's code for the current GPU can do.
#pragma once

namespace llamarada::cuda {

// A small kernel, by which to find out whether there is such code at all.
const void* any_kernel();

// Only code for sm_90a has them, and not that for sm_90.
bool has_warpgroups();

}  // namespace llamarada::cuda
