// The scales and minimums of a chunk of quantised weights.
//
// They come in fours: a factor for each of the rows g and g + 8 in two neighbouring groups. Place
// 32 * octet + 4g + t has groups 2t and 2t + 1 of the octet.
#pragma once

#include "kernels/cuda/chunk.cuh"

namespace llamarada::cuda {

// [group, row]. Signed bytes have 128 added.
template <class Value>
struct alignas(4 * sizeof(Value)) FourFactors {
  static constexpr int kBias = std::is_same_v<Value, int8_t> ? 128 : 0;

  uint32_t words[sizeof(Value)];

  __device__ void set(int i, Value value) { reinterpret_cast<Value*>(words)[i] = value; }

  // factor * value i, exactly if the factor has at most 15 significant bits.
  __device__ float times(float factor, int i) const {
    const uint32_t word = words[i * sizeof(Value) / 4];
    if constexpr (sizeof(Value) == 1) {
      // The byte goes into the mantissa of 2^15, which beats a conversion instruction.
      const float raised = __uint_as_float(permute_bytes(word, 0x47000000, 0x7404 | i << 4));
      return fmaf(raised, factor, factor * -(0x1p15F + kBias));
    } else if constexpr (sizeof(Value) == 2) {
      return factor * Half{static_cast<uint16_t>(word >> i % 2 * 16)}.value();
    } else {
      return factor * __uint_as_float(word);
    }
  }

  // A row's two bytes as a pair of bfloat16, in units of kLevelUnit.
  __device__ uint32_t levels(int row) const {
    return levels_of<kBias>(words[0] >> 8 * row & 0x00ff00ff);
  }
};

// Of a type whose blocks have one group, and a float for each factor.
template <class Block, int kPlaces>
struct OneLevelFactors {
  using Four = FourFactors<decltype(Block::d)>;

  Four fours[kHasMin<Block> ? 2 : 1][kPlaces];

  __device__ void set(int place, int i, const Block* block, int /*group*/) {
    fours[0][place].set(i, block != nullptr ? block->d : decltype(Block::d){});
    if constexpr (kHasMin<Block>) fours[1][place].set(i, block != nullptr ? block->m : Half{});
  }

  __device__ Four scales(int place) const { return fours[0][place]; }
  __device__ Four mins(int place) const { return fours[1][place]; }
};

// Of a type whose factors are integers, times a float16 for each block. A minimum keeps its top
// bits above its scale, and any other four in the last third of `words`: no more bytes than in the
// file.
template <class Block, int kPlaces>
struct TwoLevelFactors {
  using Four = FourFactors<std::conditional_t<kHasMin<Block>, uint8_t, int8_t>>;
  static constexpr int kBits = [] {
    if constexpr (kHasMin<Block>) return Block::kFactorBits;
    return 8;
  }();
  static constexpr bool kHasNibbles = kBits == 6;

  FourFactors<Half> outer[8];  // of each quad's rows: d, then dmin
  uint32_t words[kHasNibbles ? kPlaces * 3 / 2 : kPlaces];

  __device__ void set(int place, int i, const Block* block, int group) {
    const bool real = block != nullptr;
    int byte = Four::kBias + (real ? block->scale_code(group) : 0);
    if (group == 0) outer[quad_index()].set(i, real ? block->d : Half{});
    if constexpr (kHasMin<Block>) {
      const int min = real ? block->min_code(group) : 0;
      byte |= min >> (2 * kBits - 8) << kBits;
      if constexpr (kHasNibbles) {
        uint8_t& two = reinterpret_cast<uint8_t*>(words + kPlaces)[2 * place + i % 2];
        two = i < 2 ? min & 15 : two | (min & 15) << 4;
      }
      if (group == 0) outer[quad_index()].set(2 + i, real ? block->dmin : Half{});
    }
    reinterpret_cast<uint8_t*>(words + place)[i] = byte;
  }

  __device__ Four scales(int place) const {
    return {words[place] & kEachByte * ((1 << kBits) - 1)};
  }

  __device__ Four mins(int place) const {
    if constexpr (kHasNibbles) {
      const uint32_t nibbles = reinterpret_cast<const uint16_t*>(words + kPlaces)[place];
      return {(words[place] >> 2 & kEachByte * 0x30) |
              ((nibbles | nibbles << 12) & kEachByte * 15)};
    } else {
      return {words[place] >> 4 & kEachByte * 15};
    }
  }

  static constexpr uint32_t kEachByte = 0x01010101;
};

}  // namespace llamarada::cuda
