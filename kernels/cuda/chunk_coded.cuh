// Chunks of quantised weights, for every block type of kernels/blocks.h.
//
// The tensor cores multiply the integer levels, which bfloat16 holds exactly, and scales and
// minimums are applied to the float32 sums. No weight is ever rounded.
#pragma once

#include "kernels/cuda/chunk.cuh"

namespace llamarada::cuda {

// A lane's codes form two streams of kBits-wide fields: the first weights of its pairs run through
// the low halves of its words, and the second ones through the high halves. One mask cuts out both.
template <int kBits, int kWords>
__device__ inline uint32_t pair_of_levels(const uint32_t (&words)[kWords], int pair, int zero) {
  constexpr uint32_t kField = ((1 << kBits) - 1) * 0x10001;
  const int word = pair * kBits / 16;
  const int bit = pair * kBits % 16;
  if (bit + kBits > 16) {
    const uint32_t first = ((1 << (16 - bit)) - 1) * 0x10001;
    const uint32_t rest = words[(word + 1) % kWords] << (16 - bit);
    return levels_of(((words[word] >> bit & first) | (rest & ~first)) & kField, 0, zero);
  }
  // Fields within one byte share a shift.
  const int shift = bit % 8 + kBits <= 8 ? bit / 8 * 8 : bit;
  return levels_of(words[word] >> shift & kField << (bit - shift), bit - shift, zero);
}

// The same for 4-bit codes that index Block's table of levels.
template <class Block, int kWords>
__device__ inline uint32_t pair_from_table(const uint32_t (&words)[kWords], int pair) {
  constexpr uint64_t kBias = 0x8080808080808080;
  constexpr uint64_t kLow = Block::kLowLevels ^ kBias, kHigh = Block::kHighLevels ^ kBias;
  // A byte permute looks four nibbles up among eight bytes: here, those of two pairs.
  const uint32_t nibbles = __byte_perm(words[pair / 4], 0, 0x3120);
  const int shift = pair % 4 / 2 * 16;
  const uint32_t index = (nibbles & 0x77777777) >> shift;
  const uint32_t choice = ((nibbles >> 1 & 0x44444444) | 0x32103210) >> shift;
  const uint32_t bytes[1] = {
      __byte_perm(__byte_perm(static_cast<uint32_t>(kLow), kLow >> 32, index),
                  __byte_perm(static_cast<uint32_t>(kHigh), kHigh >> 32, index), choice)};
  return pair_of_levels<8>(bytes, pair % 2, 128);
}

// Values of one type in whole vectors, which stay in registers when copied. Bytes have 128 added.
template <class Value, int kCount>
struct alignas(kCount * sizeof(Value) < 16 ? kCount * sizeof(Value) : 16) Packed {
  uint32_t words[kCount * sizeof(Value) / 4];

  __device__ void set(int i, Value value) {
    if constexpr (sizeof(Value) == 1) value ^= 0x80;
    reinterpret_cast<Value*>(words)[i] = value;
  }

  // factor * value i, exactly if the factor has at most 15 significant bits.
  __device__ float times(float factor, int i) const {
    const uint32_t word = words[i * sizeof(Value) / 4];
    if constexpr (sizeof(Value) == 1) {
      // The byte goes into the mantissa of 2^15, which beats a conversion instruction.
      const float raised = __uint_as_float(__byte_perm(word, 0x47000000, 0x7404 | i % 4 << 4));
      return fmaf(raised, factor, factor * -(0x1p15F + 128));
    } else if constexpr (sizeof(Value) == 2) {
      return factor * Half{static_cast<uint16_t>(word >> i % 2 * 16)}.value();
    } else {
      return factor * __uint_as_float(word);
    }
  }
};

// kCount of T, or no bytes at all.
template <bool kPresent, class T, int kCount>
struct ArrayIf {
  T at[kCount];
};
template <class T, int kCount>
struct ArrayIf<false, T, kCount> {};

template <class Block>
struct CodedChunk : ChunkTraits {
  using Stored = Block;
  static constexpr bool kScaled = true, kHasMins = kHasMin<Block>;
  static constexpr bool kTwoLevel = Block::kSize > Block::kGroup;
  // Minimums are applied eight groups at a time. Narrower chunks waste less on odd widths.
  static constexpr int kCols = kTwoLevel || kHasMins ? 256 : 128;
  static constexpr int kGroup = Block::kGroup, kGroups = kCols / kGroup;
  static constexpr int kPairs = kCols / 4, kWords = kPairs * Block::kBits / 16;

  // In all three, even entries belong to row g and odd ones to row g + 8.
  using Factor = std::conditional_t<kTwoLevel, int8_t, decltype(Block::d)>;
  using Scales = Packed<Factor, 2 * kGroups>;
  using Mins = Packed<Factor, kHasMins ? kGroups / 2 : 4>;
  using Outer = Packed<Half, kHasMins ? 4 : 2>;  // d, then dmin

  LaneWords<kWords> codes;
  Scales scales[8];                                          // by quad
  [[no_unique_address]] ArrayIf<kHasMins, Mins, 32> mins;    // by lane
  [[no_unique_address]] ArrayIf<kTwoLevel, Outer, 8> outer;  // by quad

  __device__ void pack(const ChunkSource<Block>& source) {
    pack_codes(source);
    // Each lane of a quad takes two groups of every eight.
#pragma unroll 1
    for (int i = 0; i < max(kGroups / 2, 4); ++i) {
      const int group = i / 4 * 8 + 2 * lane_in_quad() + i / 2 % 2;
      if (group < kGroups) pack_factors(source.at(i % 2, group * kGroup), group, i);
    }
  }

  __device__ void pack_codes(const ChunkSource<Block>& source) {
    const auto code = [&](int pair, int second) -> uint32_t {
      const int col = col_of_pair(pair) + second;
      const Block* block = source.at(pair % 2, col);
      return block != nullptr ? block->code(col % Block::kSize) : Block::kZero;
    };
    uint32_t low = 0;
    uint32_t high = 0;
#pragma unroll 1
    for (int pair = 0; pair < kPairs; ++pair) {
      const int bit = pair * Block::kBits % 16;
      low |= code(pair, 0) << bit;
      high |= code(pair, 1) << bit;
      if (bit + Block::kBits < 16) continue;
      codes.word(pair * Block::kBits / 16) = (low & 0xffff) | high << 16;
      low >>= 16;
      high >>= 16;
    }
  }

  // `i` is the entry in this lane's Mins.
  __device__ void pack_factors(const Block* block, int group, int i) {
    const bool real = block != nullptr;
    const int half = i % 2;
    if constexpr (kTwoLevel) {
      scales[quad_index()].set(2 * group + half, real ? block->scale_code(group) : 0);
      if (group == 0) outer.at[quad_index()].set(half, real ? block->d : Half{});
      if constexpr (kHasMins) {
        mins.at[lane_index()].set(i, real ? block->min_code(group) : 0);
        if (group == 0) outer.at[quad_index()].set(2 + half, real ? block->dmin : Half{});
      }
    } else {
      scales[quad_index()].set(2 * group + half, real ? block->d : Factor{});
      if constexpr (kHasMins) mins.at[lane_index()].set(i, real ? block->m : Half{});
    }
  }

  struct Lane {
    uint32_t words[kWords];
    Scales group_scales;
    Mins group_mins;
    float2 outer_scale{1 / kLevelUnit, 1 / kLevelUnit}, outer_min{1, 1};

    __device__ explicit Lane(const CodedChunk& chunk) : group_scales(chunk.scales[quad_index()]) {
      chunk.codes.read(words);
      if constexpr (kHasMins) group_mins = chunk.mins.at[lane_index()];
      if constexpr (kTwoLevel) {
        const Outer factors = chunk.outer.at[quad_index()];
        outer_scale = {factors.times(1 / kLevelUnit, 0), factors.times(1 / kLevelUnit, 1)};
        if constexpr (kHasMins) {
          outer_min = {factors.times(-1 / kLevelUnit, 2), factors.times(-1 / kLevelUnit, 3)};
        }
      }
    }

    __device__ FragmentA<1> levels(int step) const {
      const auto pair = [&](int i) {
        if constexpr (Block::kLinear) {
          return pair_of_levels<Block::kBits>(words, 4 * step + i, Block::kZero);
        } else {
          return pair_from_table<Block>(words, 4 * step + i);
        }
      };
      return {uint4{pair(0), pair(1), pair(2), pair(3)}};
    }

    __device__ float2 scale(int group) const {
      return {group_scales.times(outer_scale.x, 2 * group),
              group_scales.times(outer_scale.y, 2 * group + 1)};
    }

    __device__ auto mins(int octet) const {
      if constexpr (kTwoLevel) {
        const uint32_t upper = pair_of_levels<8>(group_mins.words, 2 * octet, 128);
        const uint32_t lower = pair_of_levels<8>(group_mins.words, 2 * octet + 1, 128);
        return FragmentA<1>{uint4{upper, lower, upper, lower}};
      } else {
        const float2 upper{group_mins.times(1, 0), group_mins.times(1, 2)};
        const float2 lower{group_mins.times(1, 1), group_mins.times(1, 3)};
        return split_into_terms<2>(upper, lower, upper, lower);
      }
    }

    __device__ float2 min_scale() const { return outer_min; }
  };
};

}  // namespace llamarada::cuda
