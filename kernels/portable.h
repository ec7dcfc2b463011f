// What code shared by the CPU and the GPU builds on: rounding of sizes, and the 16-bit floats.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define LLAMARADA_SHARED __host__ __device__ __forceinline__
#else
#define LLAMARADA_SHARED inline
#endif

namespace llamarada {

template <class Int>
LLAMARADA_SHARED constexpr Int ceil_div(Int count, Int step) {
  return (count + step - 1) / step;
}

template <class Int>
LLAMARADA_SHARED constexpr Int round_up(Int count, Int step) {
  return ceil_div(count, step) * step;
}

// std::bit_cast, for device code too.
template <class To, class From>
LLAMARADA_SHARED To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// IEEE binary16.
struct Half {
  uint16_t bits;

  // Ties go to even, sizes from 65520 up become infinite, and NaN stays NaN.
  static Half nearest(float value) {
    const auto wide = bits_as<uint32_t>(value);
    const uint32_t sign = wide >> 16 & 0x8000, size = wide & 0x7fffffffU;
    uint32_t narrow = (size - 0x38000000U + 0xfff + (size >> 13 & 1)) >> 13;
    // Beside 0.5, a float's last place is a subnormal half's, so the sum does the rounding.
    if (size < 0x38800000U) narrow = bits_as<uint32_t>(bits_as<float>(size) + 0.5F) - 0x3f000000U;
    if (size >= 0x47800000U) narrow = size > 0x7f800000U ? 0x7e00 : 0x7c00;
    return {static_cast<uint16_t>(sign | narrow)};
  }
  LLAMARADA_SHARED float value() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = (bits & 0x7fffU) << 13;
    // The product moves the exponent to float's bias, and normalises subnormals on the way.
    const auto finite = bits_as<uint32_t>(bits_as<float>(magnitude) * 0x1p112F);
    return bits_as<float>(sign | (magnitude >= 0x0f800000U ? magnitude | 0x7f800000U : finite));
#endif
  }
};

// The upper half of a float.
struct Bfloat16 {
  uint16_t bits;

  // Ties go to even, and NaN stays NaN.
  LLAMARADA_SHARED static Bfloat16 nearest(float value) {
    const auto wide = bits_as<uint32_t>(value);
    if ((wide & 0x7fffffffU) > 0x7f800000U) return {static_cast<uint16_t>(wide >> 16 | 0x40)};
    return {static_cast<uint16_t>((wide + 0x7fff + (wide >> 16 & 1)) >> 16)};
  }
  LLAMARADA_SHARED float value() const { return bits_as<float>(uint32_t{bits} << 16); }
};

}  // namespace llamarada
