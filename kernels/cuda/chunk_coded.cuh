// Chunks of quantised weights, for every block type of kernels/blocks.h.
//
// The tensor cores multiply the integer levels, which bfloat16 holds exactly, and scales and
// minimums are applied to the float32 sums. No weight is ever rounded.
#pragma once

#include "kernels/cuda/chunk.cuh"

namespace llamarada::cuda {

// A lane's codes form two streams of kBits-wide fields: the first weights of its pairs run through
// the low halves of its words, and the second ones through the high halves. One mask cuts out both,
// which come out shifted left by `shift`.
template <int kBits, int kWords>
__device__ inline uint32_t pair_of_codes(const uint32_t (&words)[kWords], int pair, int shift) {
  const auto moved = [](uint32_t word, int left) {
    return left >= 0 ? word << left : word >> -left;
  };
  const int word = pair * kBits / 16;
  const int bit = pair * kBits % 16;
  uint32_t fields = moved(words[word], shift - bit);
  if (bit + kBits > 16) {
    const uint32_t first = ((1 << (16 - bit + shift)) - 1) * 0x10001;
    fields = (fields & first) | (words[(word + 1) % kWords] << (16 - bit + shift) & ~first);
  }
  return fields & (((1 << kBits) - 1) << shift) * 0x10001;
}

// The same for 4-bit codes that index Block's table: gives the levels, plus 128.
template <class Block, int kWords>
__device__ inline uint32_t pair_from_table(const uint32_t (&words)[kWords], int pair) {
  constexpr uint64_t kBias = 0x8080808080808080;
  constexpr uint64_t kLow = Block::kLowLevels ^ kBias, kHigh = Block::kHighLevels ^ kBias;
  // A byte permute looks four nibbles up among eight bytes: here, those of two pairs.
  const uint32_t nibbles = permute_bytes(words[pair / 4], 0, 0x3120);
  const int shift = pair % 4 / 2 * 16;
  const uint32_t index = (nibbles & 0x77777777) >> shift;
  const uint32_t choice = ((nibbles >> 1 & 0x44444444) | 0x32103210) >> shift;
  const uint32_t bytes =
      permute_bytes(permute_bytes(static_cast<uint32_t>(kLow), kLow >> 32, index),
                    permute_bytes(static_cast<uint32_t>(kHigh), kHigh >> 32, index), choice);
  return permute_bytes(bytes, 0, pair % 2 == 0 ? 0x4240 : 0x4341);
}

// A factor for each of the rows g and g + 8 in two neighbouring groups: [group, row]. Bytes have
// 128 added.
template <class Value>
struct alignas(4 * sizeof(Value)) FourFactors {
  uint32_t words[sizeof(Value)];

  __device__ void set(int i, Value value) {
    if constexpr (sizeof(Value) == 1) value ^= 0x80;
    reinterpret_cast<Value*>(words)[i] = value;
  }

  // factor * value i, exactly if the factor has at most 15 significant bits.
  __device__ float times(float factor, int i) const {
    const uint32_t word = words[i * sizeof(Value) / 4];
    if constexpr (sizeof(Value) == 1) {
      // The byte goes into the mantissa of 2^15, which beats a conversion instruction.
      const float raised = __uint_as_float(permute_bytes(word, 0x47000000, 0x7404 | i << 4));
      return fmaf(raised, factor, factor * -(0x1p15F + 128));
    } else if constexpr (sizeof(Value) == 2) {
      return factor * Half{static_cast<uint16_t>(word >> i % 2 * 16)}.value();
    } else {
      return factor * __uint_as_float(word);
    }
  }
};

template <class Block>
struct CodedChunk : ChunkTraits {
  using Stored = Block;
  static constexpr bool kScaled = true, kHasMins = kHasMin<Block>;
  static constexpr bool kTwoLevel = Block::kSize > Block::kGroup;
  static constexpr int kCols = 256, kGroup = Block::kGroup, kOctets = kCols / kGroup / 8;
  static constexpr int kPairs = kCols / 4, kWords = kPairs * Block::kBits / 16;

  // Codes that start at zero go to the tensor cores as they are masked out: as subnormals, in
  // units of 2^-133. Larger activations make up for that.
  static constexpr bool kRawCodes = Block::kLinear && Block::kZero == 0;
  static constexpr float kInputScale = kRawCodes ? 0x1p64F : 1;
  // Two narrow codes share a shift, which leaves that of row g + 8 this many bits up.
  static constexpr int kLowerShift = Block::kLinear && Block::kBits <= 4 ? Block::kBits : 0;

  using Factors = FourFactors<std::conditional_t<kTwoLevel, int8_t, decltype(Block::d)>>;
  using Outer = FourFactors<Half>;  // d, then dmin

  LaneWords<kWords> codes;
  // [scales, then any minimums; octet; lane]: lane 4g + t has groups 2t and 2t + 1 of the octet.
  // A two-level type's Outer for each quad follows.
  alignas(16) Factors factors[(kHasMins ? 2 : 1) * kOctets * 32 +
                              (kTwoLevel ? 8 * sizeof(Outer) / sizeof(Factors) : 0)];

  __device__ static int scales_at(int octet, int t) { return 32 * octet + 4 * quad_index() + t; }
  __device__ static int mins_at(int octet) { return 32 * (kOctets + octet) + lane_index(); }
  static constexpr int kOuterAt = (kHasMins ? 2 : 1) * kOctets * 32;

  __device__ void pack(const ChunkSource<Block>& source) {
    pack_codes(source);
#pragma unroll 1
    for (int i = 0; i < 4 * kOctets; ++i) pack_factors(source, i / 4, i % 4);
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

  __device__ void pack_factors(const ChunkSource<Block>& source, int octet, int i) {
    const int group = 8 * octet + 2 * lane_in_quad() + i / 2;
    const Block* block = source.at(i % 2, group * kGroup);
    const bool real = block != nullptr;
    Factors& scales = factors[scales_at(octet, lane_in_quad())];
    if constexpr (kTwoLevel) {
      Outer& outer = reinterpret_cast<Outer*>(factors + kOuterAt)[quad_index()];
      scales.set(i, real ? block->scale_code(group) : 0);
      if (group == 0) outer.set(i, real ? block->d : Half{});
      if constexpr (kHasMins) {
        factors[mins_at(octet)].set(i, real ? block->min_code(group) : 0);
        if (group == 0) outer.set(2 + i, real ? block->dmin : Half{});
      }
    } else {
      scales.set(i, real ? block->d : decltype(Block::d){});
      if constexpr (kHasMins) factors[mins_at(octet)].set(i, real ? block->m : Half{});
    }
  }

  struct Lane {
    static constexpr float kUpperUnit = kRawCodes ? 0x1p69F : 1 / kLevelUnit;
    static constexpr float kLowerUnit = kUpperUnit / (kRawCodes ? 1 << kLowerShift : 1);

    const CodedChunk& chunk;
    uint32_t words[kWords];
    float2 outer_scale{kUpperUnit, kLowerUnit}, outer_min{1, 1};

    __device__ explicit Lane(const CodedChunk& chunk) : chunk(chunk) {
      chunk.codes.read(words);
      if constexpr (kTwoLevel) {
        const Outer outer = reinterpret_cast<const Outer*>(chunk.factors + kOuterAt)[quad_index()];
        outer_scale = {outer.times(kUpperUnit, 0), outer.times(kLowerUnit, 1)};
        outer_min = {outer.times(-1 / kLevelUnit, 2), outer.times(-1 / kLevelUnit, 3)};
      }
    }

    __device__ FragmentA<1> levels(int step) const {
      const auto pair = [&](int i) {
        if constexpr (!Block::kLinear) {
          return levels_of(pair_from_table<Block>(words, 4 * step + i), 0, 128);
        } else {
          const int shift = i % 2 * kLowerShift;
          const uint32_t codes = pair_of_codes<Block::kBits>(words, 4 * step + i, shift);
          return kRawCodes ? codes : levels_of(codes, shift, Block::kZero);
        }
      };
      return {uint4{pair(0), pair(1), pair(2), pair(3)}};
    }

    __device__ float4 scales(int octet, int t) const {
      const Factors four = chunk.factors[scales_at(octet, t)];
      return {four.times(outer_scale.x, 0), four.times(outer_scale.y, 1),
              four.times(outer_scale.x, 2), four.times(outer_scale.y, 3)};
    }

    __device__ auto mins(int octet) const {
      const Factors four = chunk.factors[mins_at(octet)];
      if constexpr (kTwoLevel) {
        const uint32_t upper = levels_of(pair_of_codes<8>(four.words, 0, 0), 0, 128);
        const uint32_t lower = levels_of(pair_of_codes<8>(four.words, 1, 0), 0, 128);
        return FragmentA<1>{uint4{upper, lower, upper, lower}};
      } else {
        const float2 upper{four.times(1, 0), four.times(1, 2)};
        const float2 lower{four.times(1, 1), four.times(1, 3)};
        return split_into_terms<2>(upper, lower, upper, lower);
      }
    }

    __device__ float2 min_scale() const { return outer_min; }
  };
};

}  // namespace llamarada::cuda
