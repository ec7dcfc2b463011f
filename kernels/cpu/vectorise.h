// Plain loops on wide vectors.
#pragma once

#include <cmath>

// A clone must inline what it calls, as vectors do not pass between instruction sets.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__NO_INLINE__) && \
    !defined(__SANITIZE_THREAD__)

// Compiles a function, and all that it calls, for AVX-512, for AVX2 and for the baseline; the
// loader picks one.
#define LLAMARADA_VECTORISED \
  [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]

// glibc has a vector expf, good to 4 ulp, but declares it only under -ffast-math.
extern "C" [[gnu::simd("notinbranch")]] float expf(float) noexcept;

#else
#define LLAMARADA_VECTORISED
#endif
