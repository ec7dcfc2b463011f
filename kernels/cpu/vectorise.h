// Plain loops on wide vectors.
#pragma once

// Compiles a function, and all that it calls, for AVX-512, for AVX2 and for the baseline; the
// loader picks one.
#if defined(__x86_64__) && !defined(__clang__)
#define LLAMARADA_VECTORISED \
  [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define LLAMARADA_VECTORISED
#endif
