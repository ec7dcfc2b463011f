// Chunks of quantised weights, for every block type of kernels/blocks.h.
//
//   weight = scale * code + offset
//
// The tensor cores multiply the codes just as a mask cuts them out, since an integer in a low byte
// already is a bfloat16, in units of 2^-133. Scales and offsets apply to the float32 sums, so no
// weight is ever rounded.
#pragma once

#include "kernels/cuda/chunk_factors.cuh"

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

// The same for 4-bit codes that index Block's table: gives the levels, plus 128. Here each half of
// a word has the codes of two pairs.
template <class Block, int kWords>
__device__ inline uint32_t pair_from_table(const uint32_t (&words)[kWords], int pair) {
  // A byte permute looks four nibbles up among eight bytes below 128, and gives 0 for one above 7.
  const auto look_up = [&](uint64_t table, uint32_t codes) {
    return permute_bytes(static_cast<uint32_t>(table), table >> 32, codes >> pair % 4 / 2 * 16);
  };
  constexpr uint64_t kLowNegated = ~Block::kLowLevels + 0x0101010101010101;
  const uint32_t bytes = 0x80808080 + look_up(Block::kHighLevels, words[pair / 4] ^ 0x88888888) -
                         look_up(kLowNegated, words[pair / 4]);
  return permute_bytes(bytes, 0, pair % 2 == 0 ? 0x4240 : 0x4341);
}

template <class Block>
struct CodedChunk : ChunkTraits {
  using Stored = Block;
  static constexpr bool kScaled = true;
  static constexpr bool kHasMins = kHasMin<Block>;  // if not, the offset is -kZero * scale
  static constexpr int kZero = Block::kLinear ? Block::kZero : 128;
  static constexpr bool kTwoLevel = Block::kSize > Block::kGroup;
  static constexpr int kCols = kScaledCols, kGroup = Block::kGroup, kOctets = kCols / kGroup / 8;
  static constexpr int kPairs = kCols / 4, kWords = kPairs * Block::kBits / 16;

  // Keeps the products of such small codes among the normal floats.
  static constexpr float kInputScale = 0x1p64F;
  // Two narrow codes share a shift, which leaves that of row g + 8 this many bits up.
  static constexpr int kLowerShift = Block::kLinear && Block::kBits <= 4 ? Block::kBits : 0;

  LaneWords<kWords> codes;
  std::conditional_t<kTwoLevel, TwoLevelFactors<Block, 32 * kOctets>,
                     OneLevelFactors<Block, 32 * kOctets>>
      factors;

  __device__ static int place_of(int octet, int t) { return 32 * octet + 4 * quad_index() + t; }

  __device__ void pack(const ChunkSource<Block>& source) {
    pack_codes(source);
#pragma unroll 1
    for (int i = 0; i < 4 * kOctets; ++i) {
      const int group = i / 4 * 8 + 2 * lane_in_quad() + i % 4 / 2;
      factors.set(place_of(i / 4, lane_in_quad()), i % 4, source.at(i % 2, group * kGroup), group);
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
      codes.word(pair * Block::kBits / 16) =
          permute_bytes(low, high, Block::kLinear ? 0x5410 : 0x5140);
      low >>= 16;
      high >>= 16;
    }
  }

  struct Lane {
    static constexpr float kUpperUnit = 0x1p133 / kInputScale;
    static constexpr float kLowerUnit = kUpperUnit / (1 << kLowerShift);

    static constexpr float kOffsetUnit = !kHasMins ? -kZero : kTwoLevel ? -1 : 1;

    const CodedChunk& chunk;
    uint32_t words[kWords];
    float2 outer_scale{kUpperUnit, kLowerUnit}, outer_offset{kOffsetUnit, kOffsetUnit};

    __device__ explicit Lane(const CodedChunk& chunk) : chunk(chunk) {
      chunk.codes.read(words);
      if constexpr (kTwoLevel) {
        const FourFactors<Half> outer = chunk.factors.outer[quad_index()];
        outer_scale = {outer.times(kUpperUnit, 0), outer.times(kLowerUnit, 1)};
        outer_offset = {outer.times(kOffsetUnit / kLevelUnit, kHasMins ? 2 : 0),
                        outer.times(kOffsetUnit / kLevelUnit, kHasMins ? 3 : 1)};
      }
    }

    __device__ FragmentA<1> levels(int step) const {
      const auto pair = [&](int i) {
        if constexpr (Block::kLinear) {
          return pair_of_codes<Block::kBits>(words, 4 * step + i, i % 2 * kLowerShift);
        } else {
          return pair_from_table<Block>(words, 4 * step + i);
        }
      };
      return {uint4{pair(0), pair(1), pair(2), pair(3)}};
    }

    __device__ float4 scales(int octet, int t) const {
      const auto four = chunk.factors.scales(place_of(octet, t));
      return {four.times(outer_scale.x, 0), four.times(outer_scale.y, 1),
              four.times(outer_scale.x, 2), four.times(outer_scale.y, 3)};
    }

    __device__ auto offsets(int octet) const {
      const int place = 32 * octet + lane_index();
      const auto four = [&] {
        if constexpr (kHasMins) return chunk.factors.mins(place);
        return chunk.factors.scales(place);
      }();
      if constexpr (kTwoLevel) {
        const uint32_t upper = four.levels(0);
        const uint32_t lower = four.levels(1);
        return FragmentA<1>{uint4{upper, lower, upper, lower}};
      } else {
        const float2 upper{four.times(1, 0), four.times(1, 2)};
        const float2 lower{four.times(1, 1), four.times(1, 3)};
        return split_into_terms<kTermsOf<decltype(Block::d)>>(upper, lower, upper, lower);
      }
    }

    __device__ float2 offset_scale() const { return outer_offset; }
  };
};

}  // namespace llamarada::cuda
