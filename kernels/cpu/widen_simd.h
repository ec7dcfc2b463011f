// Stored weights as vectors of their exact float values. Highway compiles this header once for each
// instruction set, hence its guard.
#if defined(LLAMARADA_WIDEN_SIMD_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLAMARADA_WIDEN_SIMD_H
#undef LLAMARADA_WIDEN_SIMD_H
#else
#define LLAMARADA_WIDEN_SIMD_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/tensor.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace llamarada::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr int kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;

// A float vector's worth of narrower values.
template <class T>
HWY_INLINE auto load_narrow(const void* values) {
  return hn::LoadU(hn::FixedTag<T, kLanes>(), static_cast<const T*>(values));
}

HWY_INLINE Floats widen_levels(const int8_t* levels) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, load_narrow<int8_t>(levels)));
}

HWY_INLINE Floats broadcast(Half half) {
  const auto bits = hn::Set(hn::FixedTag<uint16_t, kLanes>(), half.bits);
  return hn::PromoteTo(kFloats, hn::BitCast(hn::FixedTag<hwy::float16_t, kLanes>(), bits));
}

// plane_field for fields i and on, a byte each. A vector holds at most two runs' worth.
template <int kBits, int kRun, class Bytes>
HWY_INLINE auto plane_fields(Bytes bytes, const uint8_t* plane, int i) {
  constexpr int kPerRun = kRun * 8 / kBits;
  constexpr hn::Repartition<uint32_t, Bytes> kWords;
  const uint8_t* packed = plane + (i / kPerRun * kRun + i % kRun);
  const int shift = i % kPerRun / kRun * kBits;
  hn::Vec<decltype(kWords)> words;
  if constexpr (hn::MaxLanes(Bytes()) <= kRun) {
    words = hn::ShiftRightSame(hn::BitCast(kWords, hn::LoadU(bytes, packed)), shift);
  } else {
    constexpr hn::Half<decltype(kWords)> kHalf;
    const auto run = hn::BitCast(kHalf, hn::LoadU(hn::Half<Bytes>(), packed));
    words = hn::Shr(hn::Combine(kWords, run, run),
                    hn::Combine(kWords, hn::Set(kHalf, shift + kBits), hn::Set(kHalf, shift)));
  }
  return hn::And(hn::BitCast(bytes, words), hn::Set(bytes, (1 << kBits) - 1));
}

// The bytes in a run of a block's `low` plane.
template <class Block>
constexpr int kLowRun = Block::kSize == 32 || !Block::kLinear ? 16 : (Block::kBits == 6 ? 64 : 32);

// Block::code for weights i and on.
template <class Block, class Bytes>
HWY_INLINE auto block_codes(Bytes bytes, const Block& block, int i) {
  constexpr int kLowBits = Block::kBits < 4 ? 2 : 4, kHighBits = Block::kBits - kLowBits;
  const auto low = plane_fields<kLowBits, kLowRun<Block>>(bytes, block.low, i);
  if constexpr (kHighBits == 0) {
    return low;
  } else if constexpr (Block::kSize == 32) {
    const auto is_high = hn::LoadMaskBits(bytes, block.high + i / 8);
    return hn::Or(low, hn::IfThenElseZero(is_high, hn::Set(bytes, 1 << kLowBits)));
  } else {
    const auto high = plane_fields<kHighBits, 32>(bytes, block.high, i);
    const auto pairs = hn::BitCast(hn::Repartition<uint16_t, Bytes>(), high);
    return hn::Or(low, hn::BitCast(bytes, hn::ShiftLeft<kLowBits>(pairs)));
  }
}

// Block::level of the first 16 codes.
template <class Block>
constexpr auto kLevels = [] {
  std::array<int8_t, 16> levels{};
  for (int code = 0; code < 16; ++code) levels[code] = static_cast<int8_t>(Block::level(code));
  return levels;
}();

template <class Block>
HWY_INLINE void unpack_levels(const Block& block, int8_t* levels) {
  constexpr int kWidth = std::min(Block::kSize, kLanes * 4);
  constexpr hn::FixedTag<uint8_t, kWidth> kBytes;
  constexpr hn::FixedTag<int8_t, kWidth> kSigned;
#pragma GCC unroll 16
  for (int i = 0; i < Block::kSize; i += kWidth) {
    const auto codes = hn::BitCast(kSigned, block_codes(kBytes, block, i));
    if constexpr (Block::kLinear) {
      hn::Store(hn::Sub(codes, hn::Set(kSigned, Block::kZero)), kSigned, levels + i);
    } else {
      const auto table = hn::LoadDup128(kSigned, kLevels<Block>.data());
      hn::Store(hn::TableLookupBytes(table, codes), kSigned, levels + i);
    }
  }
}

using SixteenBytes = hn::Vec<hn::Full128<uint8_t>>;

HWY_INLINE SixteenBytes join_bytes(uint64_t first, uint64_t second = 0) {
  constexpr hn::Full128<uint64_t> kWords;
  return hn::BitCast(hn::Full128<uint8_t>(),
                     hn::InterleaveLower(hn::Set(kWords, first), hn::Set(kWords, second)));
}

// Gives each of eight consecutive fields a byte.
template <int kBits>
HWY_INLINE uint64_t spread_fields(uint64_t x) {
  x = (x | x << (32 - 4 * kBits)) & ((1 << 4 * kBits) - 1) * 0x0000000100000001;
  x = (x | x << (16 - 2 * kBits)) & ((1 << 2 * kBits) - 1) * 0x0001000100010001;
  return (x | x << (8 - kBits)) & ((1 << kBits) - 1) * 0x0101010101010101;
}

// SixBitPairs::scale of all eight groups, or with kMins their min.
template <bool kMins>
HWY_INLINE SixteenBytes six_bit_codes(const SixBitPairs& pairs) {
  const auto first = bits_as<uint32_t>(kMins ? pairs.mins : pairs.scales);
  const uint32_t nibbles = bits_as<uint32_t>(pairs.nibbles) >> (kMins ? 4 : 0);
  const uint64_t last = (nibbles & 0x0f0f0f0f) | (first >> 2 & 0x30303030);
  return join_bytes((first & 0x3f3f3f3f) | last << 32);
}

// Block::scale_code of each group, as int8. Storing bytes one by one would stall their vector load.
template <class Block>
HWY_INLINE SixteenBytes scale_codes(const Block& block) {
  constexpr hn::Full128<uint8_t> kBytes;
  if constexpr (requires { block.pairs; }) {
    return six_bit_codes<false>(block.pairs);
  } else if constexpr (std::is_same_v<Block, BlockQ6_K>) {
    return hn::LoadU(kBytes, reinterpret_cast<const uint8_t*>(block.scales));
  } else if constexpr (std::is_same_v<Block, BlockQ2_K>) {
    return plane_fields<4, 16>(kBytes, block.scales, 0);
  } else if constexpr (std::is_same_v<Block, BlockQ3_K>) {
    const auto eight = [](uint64_t low, uint64_t high) {
      return (low & 0x0f0f0f0f0f0f0f0f) | ((high & 0x03030303) | (high & 0x0c0c0c0c) << 30) << 4;
    };
    const auto low = bits_as<uint64_t>(block.scales_low);
    const auto high = bits_as<uint32_t>(block.scales_high);
    return hn::Sub(join_bytes(eight(low, high), eight(low >> 4, high >> 4)), hn::Set(kBytes, 32));
  } else {
    static_assert(std::is_same_v<Block, BlockIQ4_XS>);
    const uint64_t low = spread_fields<4>(bits_as<uint32_t>(block.scales_low));
    const uint64_t high = spread_fields<2>(bits_as<uint16_t>(block.scales_high));
    return hn::Sub(join_bytes(low | high << 4), hn::Set(kBytes, 32));
  }
}

// Block::min_code of each group.
template <class Block>
HWY_INLINE SixteenBytes min_codes(const Block& block) {
  if constexpr (requires { block.pairs; }) {
    return six_bit_codes<true>(block.pairs);
  } else {
    return plane_fields<4, 16>(hn::Full128<uint8_t>(), block.scales, 16);
  }
}

// Keeps values in memory. Loading one broadcast or widened is free, while picking it out of a
// register, as the compiler would, takes shuffles that the products need.
template <class Values>
HWY_INLINE void pin_to_memory(Values& values) {
  asm("" : "+m"(values));
}

// A row of a tensor.
template <class Stored>
struct StoredRow {
  const Stored* stored;
  // Int8 only: weight `col` has scales[(offset + col) >> group_shift].
  const float* scales = nullptr;
  int64_t offset = 0;
  int group_shift = 0;
};

// A Piece is the kSize weights of a row from column `col`: as many as are decoded at once.
template <class Stored>
class Piece {
 public:
  static constexpr int kSize = kLanes;

  HWY_INLINE void open(const StoredRow<Stored>& row, int64_t col) {
    const Stored* stored = row.stored + col;
    if constexpr (std::is_same_v<Stored, float>) {
      weights_ = hn::LoadU(kFloats, stored);
    } else if constexpr (std::is_same_v<Stored, Half>) {
      weights_ = hn::PromoteTo(kFloats, load_narrow<hwy::float16_t>(stored));
    } else if constexpr (std::is_same_v<Stored, Bfloat16>) {
      weights_ = hn::PromoteTo(kFloats, load_narrow<hwy::bfloat16_t>(stored));
    } else {
      const float scale = row.scales[(row.offset + col) >> row.group_shift];
      weights_ = hn::Mul(widen_levels(stored), hn::Set(kFloats, scale));
    }
  }

  HWY_INLINE Floats weights(int /*i*/) const { return weights_; }

 private:
  Floats weights_;
};

template <IsBlock Block>
class Piece<Block> {
 public:
  static constexpr int kSize = Block::kSize;

  HWY_INLINE void open(const StoredRow<Block>& row, int64_t col) {
    block_ = row.stored + static_cast<uint64_t>(col) / kSize;
    if constexpr (!kLookUp && !kWholeBytes) {
      unpack_levels(*block_, levels_);
      pin_to_memory(levels_);
    }
    if constexpr (kGroups > 1) {
      widen_scale_codes(scale_codes(*block_), block_->d, scales_);
      if constexpr (kHasMin<Block>) widen_scale_codes(min_codes(*block_), block_->dmin, mins_);
    }
  }

  HWY_INLINE Floats weights(int i) const {
    const int group = i / Block::kGroup;
    if constexpr (kLookUp) {
      // The permutation reads only the low four bits of each lane.
      constexpr int kRun = kLowRun<Block>;
      const auto bytes = hn::PromoteTo(
          kInts, load_narrow<uint8_t>(block_->low + (i / (2 * kRun) * kRun + i % kRun)));
      const auto codes = i / kRun % 2 == 0 ? bytes : hn::ShiftRight<4>(bytes);
      const Floats table = scaled(widen_levels(kLevels<Block>.data()), group);
      return hn::TableLookupLanes(table, hn::IndicesFromVec(kFloats, codes));
    } else if constexpr (kWholeBytes) {
      return scaled(widen_levels(block_->levels + i), group);
    } else {
      return scaled(widen_levels(levels_ + i), group);
    }
  }

 private:
  static constexpr int kGroups = kSize / Block::kGroup;
  static constexpr bool kWholeBytes = Block::kBits == 8;
  // A group's 16 possible weights fit in one vector, and its codes pick from them.
  static constexpr bool kLookUp = Block::kBits == 4 && kLanes == 16;

  HWY_INLINE static void widen_scale_codes(SixteenBytes bytes, Half factor, float (&out)[16]) {
    alignas(16) int8_t codes[16];
    hn::Store(hn::BitCast(hn::Full128<int8_t>(), bytes), hn::Full128<int8_t>(), codes);
    for (int group = 0; group < kGroups; group += kLanes) {
      hn::Store(hn::Mul(widen_levels(codes + group), broadcast(factor)), kFloats, out + group);
    }
    pin_to_memory(out);
  }

  HWY_INLINE Floats scaled(Floats levels, int group) const {
    if constexpr (kGroups == 1 && kHasMin<Block>) {
      return hn::MulAdd(levels, broadcast(block_->d), broadcast(block_->m));
    } else if constexpr (kGroups == 1) {
      return hn::Mul(levels, broadcast(block_->d));
    } else if constexpr (kHasMin<Block>) {
      return hn::MulSub(levels, hn::Set(kFloats, scales_[group]), hn::Set(kFloats, mins_[group]));
    } else {
      return hn::Mul(levels, hn::Set(kFloats, scales_[group]));
    }
  }

  alignas(64) float scales_[16];
  alignas(64) float mins_[16];
  alignas(64) int8_t levels_[kSize];
  const Block* block_;
};

}  // namespace llamarada::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
