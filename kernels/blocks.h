// The quantised block types, as GGUF stores them. Both back ends decode through these.
//
// A block holds kSize consecutive weights of a row, in groups of kGroup:
//
//   weight(i) = group_scale(i / kGroup) * level(code(i)) - group_min(i / kGroup)
//
// Blocks of one group have `d`, and perhaps `m`. Blocks of several groups (the K-quants) multiply
// `d` by an integer scale_code(group), and `dmin` by an integer min_code(group). With minimums,
// both integers are unsigned and kFactorBits wide.
#pragma once

#include <cstdint>

#include "kernels/portable.h"

namespace llamarada {

// Codes are unsigned and kCodeBits wide; kZeroCode stands for zero.
template <int kBlockSize, int kGroupSize, int kCodeBits, int kZeroCode>
struct BlockShape {
  static constexpr int kSize = kBlockSize, kGroup = kGroupSize;
  static constexpr int kBits = kCodeBits, kZero = kZeroCode;
  static constexpr bool kLinear = true;
  LLAMARADA_SHARED static constexpr int level(int code) { return code - kZero; }
};

// The IQ4 types look their levels up in a table, which is denser near zero.
template <int kBlockSize>
struct TableShape : BlockShape<kBlockSize, 32, 4, 0> {
  static constexpr bool kLinear = false;
  // Sixteen int8 levels, lowest byte first: -127 -104 -83 -65 -49 -35 -22 -10, 1 13 25 38 53 69 89
  // 113.
  static constexpr uint64_t kLowLevels = 0xf6eaddcfbfad9881, kHighLevels = 0x7159453526190d01;
  LLAMARADA_SHARED static constexpr int level(int code) {
    return static_cast<int8_t>((code < 8 ? kLowLevels : kHighLevels) >> (code % 8 * 8));
  }
};

// Field `i` of a bit plane in which each run of kRun bytes holds kRun fields in its lowest kBits
// bits, the next kRun fields in the bits above, and so on.
template <int kBits, int kRun>
LLAMARADA_SHARED int plane_field(const uint8_t* bytes, int i) {
  constexpr int kPerRun = kRun * 8 / kBits;
  return bytes[i / kPerRun * kRun + i % kRun] >> (i % kPerRun / kRun * kBits) & ((1 << kBits) - 1);
}

struct BlockQ4_0 : BlockShape<32, 32, 4, 8> {
  Half d;
  uint8_t low[16];
  LLAMARADA_SHARED int code(int i) const { return plane_field<4, 16>(low, i); }
};

struct BlockQ4_1 : BlockShape<32, 32, 4, 0> {
  Half d, m;
  uint8_t low[16];
  LLAMARADA_SHARED int code(int i) const { return plane_field<4, 16>(low, i); }
};

struct BlockQ5_0 : BlockShape<32, 32, 5, 16> {
  Half d;
  uint8_t high[4], low[16];
  LLAMARADA_SHARED int code(int i) const {
    return plane_field<4, 16>(low, i) | plane_field<1, 1>(high, i) << 4;
  }
};

struct BlockQ5_1 : BlockShape<32, 32, 5, 0> {
  Half d, m;
  uint8_t high[4], low[16];
  LLAMARADA_SHARED int code(int i) const {
    return plane_field<4, 16>(low, i) | plane_field<1, 1>(high, i) << 4;
  }
};

struct BlockQ8_0 : BlockShape<32, 32, 8, 128> {
  Half d;
  int8_t levels[32];
  LLAMARADA_SHARED int code(int i) const { return levels[i] + kZero; }
};

struct BlockQ2_K : BlockShape<256, 16, 2, 0> {
  static constexpr int kFactorBits = 4;
  uint8_t scales[16], low[64];
  Half d, dmin;
  LLAMARADA_SHARED int code(int i) const { return plane_field<2, 32>(low, i); }
  LLAMARADA_SHARED int scale_code(int group) const { return scales[group] & 15; }
  LLAMARADA_SHARED int min_code(int group) const { return scales[group] >> 4; }
};

struct BlockQ3_K : BlockShape<256, 16, 3, 4> {
  uint8_t high[32], low[64], scales_low[8], scales_high[4];
  Half d;
  LLAMARADA_SHARED int code(int i) const {
    return plane_field<2, 32>(low, i) | plane_field<1, 32>(high, i) << 2;
  }
  LLAMARADA_SHARED int scale_code(int group) const {
    return (plane_field<4, 8>(scales_low, group) | plane_field<2, 4>(scales_high, group) << 4) - 32;
  }
};

// Eight 6-bit scales and eight 6-bit minimums. The first four of each have a byte to themselves;
// the others share a byte for their low nibbles, and keep their top bits above the first four.
struct SixBitPairs {
  uint8_t scales[4], mins[4], nibbles[4];
  LLAMARADA_SHARED int scale(int i) const {
    return i < 4 ? scales[i] & 63 : (nibbles[i - 4] & 15) | scales[i - 4] >> 6 << 4;
  }
  LLAMARADA_SHARED int min(int i) const {
    return i < 4 ? mins[i] & 63 : nibbles[i - 4] >> 4 | mins[i - 4] >> 6 << 4;
  }
};

struct BlockQ4_K : BlockShape<256, 32, 4, 0> {
  static constexpr int kFactorBits = 6;
  Half d, dmin;
  SixBitPairs pairs;
  uint8_t low[128];
  LLAMARADA_SHARED int code(int i) const { return plane_field<4, 32>(low, i); }
  LLAMARADA_SHARED int scale_code(int group) const { return pairs.scale(group); }
  LLAMARADA_SHARED int min_code(int group) const { return pairs.min(group); }
};

struct BlockQ5_K : BlockShape<256, 32, 5, 0> {
  static constexpr int kFactorBits = 6;
  Half d, dmin;
  SixBitPairs pairs;
  uint8_t high[32], low[128];
  LLAMARADA_SHARED int code(int i) const {
    return plane_field<4, 32>(low, i) | plane_field<1, 32>(high, i) << 4;
  }
  LLAMARADA_SHARED int scale_code(int group) const { return pairs.scale(group); }
  LLAMARADA_SHARED int min_code(int group) const { return pairs.min(group); }
};

struct BlockQ6_K : BlockShape<256, 16, 6, 32> {
  uint8_t low[128], high[64];
  int8_t scales[16];
  Half d;
  LLAMARADA_SHARED int code(int i) const {
    return plane_field<4, 64>(low, i) | plane_field<2, 32>(high, i) << 4;
  }
  LLAMARADA_SHARED int scale_code(int group) const { return scales[group]; }
};

struct BlockIQ4_NL : TableShape<32> {
  Half d;
  uint8_t low[16];
  LLAMARADA_SHARED int code(int i) const { return plane_field<4, 16>(low, i); }
};

struct BlockIQ4_XS : TableShape<256> {
  Half d;
  uint8_t scales_high[2], scales_low[4], low[128];
  LLAMARADA_SHARED int code(int i) const { return plane_field<4, 16>(low, i); }
  LLAMARADA_SHARED int scale_code(int group) const {
    return (plane_field<4, 1>(scales_low, group) | plane_field<2, 1>(scales_high, group) << 4) - 32;
  }
};

template <class Block>
constexpr bool kHasMin = requires(Block b) { b.m; } || requires(Block b) { b.dmin; };

template <class Block>
LLAMARADA_SHARED float group_scale(const Block& block, [[maybe_unused]] int group) {
  if constexpr (Block::kSize == Block::kGroup) {
    return block.d.value();
  } else {
    return block.d.value() * static_cast<float>(block.scale_code(group));
  }
}

template <class Block>
LLAMARADA_SHARED float group_min([[maybe_unused]] const Block& block, [[maybe_unused]] int group) {
  if constexpr (!kHasMin<Block>) {
    return 0;
  } else if constexpr (Block::kSize == Block::kGroup) {
    return -block.m.value();
  } else {
    return block.dmin.value() * static_cast<float>(block.min_code(group));
  }
}

template <class Block>
LLAMARADA_SHARED float block_weight(const Block& block, int i) {
  const int group = i / Block::kGroup;
  return group_scale(block, group) * static_cast<float>(Block::level(block.code(i))) -
         group_min(block, group);
}

}  // namespace llamarada
