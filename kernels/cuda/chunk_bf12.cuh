// Chunks of bfloat16 weights in 12 bits each, without loss.
//
// Nearly all of a row's weights lie within 15 binades of its largest. Divided by a power of two
// for each row of the chunk, they are bfloat16 values whose four upper exponent bits are zero, and
// every fourth pair hides in those bits of the other three. A weight that this cannot give back
// bit for bit is stored as zero and listed as an escape, to be put back apart.
#pragma once

#include "kernels/cuda/chunk.cuh"

namespace llamarada::cuda {

// Where pack puts the records that a chunk has no room for.
struct OverflowList {
  EscapeRecord* records;  // [capacity]; the first is never used
  uint32_t capacity;
  uint32_t* n_taken;  // at least `capacity` afterwards if the list was too short
};

struct Bf12Chunk : ChunkTraits {
  using Stored = Bfloat16;
  static constexpr bool kHasEscapes = true;
  static constexpr int kCols = 128, kGroup = kCols, kSteps = kCols / 16;
  static constexpr uint32_t kKept = 0x87ff87ff;  // sign, 4 bits of exponent, mantissa

  LaneWords<3 * kSteps> codes;
  uint8_t exponents[8][2];  // of the factors of rows g and g + 8, biased
  EscapeRecord record;

  __device__ static uint32_t power_of_two(uint32_t exponent) { return exponent * 0x00800080; }

  // The factor that puts a row's largest weight in the highest binade that 4 bits reach.
  __device__ static uint32_t fit_exponent(const ChunkSource<Bfloat16>& source, int half) {
    uint32_t top = 0;
    for (int col = lane_in_quad(); col < kCols; col += 4) {
      const uint32_t exponent = source.value(half, col).bits >> 7 & 0xff;
      if (exponent <= 141) top = max(top, exponent);  // no factor reaches a larger one
    }
    top = lanes_reduce<4>(top, [](uint32_t a, uint32_t b) { return max(a, b); });
    return max(top, 15U) + 112;
  }

  __device__ void pack(const ChunkSource<Bfloat16>& source, const OverflowList& overflow) {
    const uint32_t exponent[2] = {fit_exponent(source, 0), fit_exponent(source, 1)};
    if (lane_in_quad() < 2) {
      exponents[quad_index()][lane_in_quad()] = lane_in_quad() == 0 ? exponent[0] : exponent[1];
    }
    uint64_t escaped = 0;  // a bit for each of this lane's weights
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int col = col_of_pair(4 * step + i);
        const uint32_t exact = source.value(i % 2, col).bits | source.value(i % 2, col + 1).bits
                                                                   << 16;
        const uint32_t small = bf16x2_multiply(exact, power_of_two(254 - exponent[i % 2])) & kKept;
        const uint32_t lost =
            __vcmpne2(bf16x2_multiply(small, power_of_two(exponent[i % 2])), exact);
        pairs[i] = small & ~lost;
        escaped |= uint64_t{(lost & 1) | (lost >> 15 & 2)} << (8 * step + 2 * i);
      }
      const uint32_t hidden = pairs[3];
      codes.word(3 * step) = pairs[0] | (hidden & 0x000f000f) << 11;
      codes.word(3 * step + 1) = pairs[1] | (hidden & 0x00f000f0) << 7;
      codes.word(3 * step + 2) = pairs[2] | (hidden & 0x07000700) << 3 | (hidden & 0x80008000) >> 1;
    }
    list_escapes(source, escaped, overflow);
  }

  // Lanes take turns, so the order of the escapes, and of their sum, is always the same.
  __device__ void list_escapes(const ChunkSource<Bfloat16>& source, uint64_t escaped,
                               const OverflowList& overflow) {
    const int own = __popcll(escaped);
    int index = 0;
    for (int lane = 0; lane < 32; ++lane) {
      const int theirs = __shfl_sync(kAllLanes, own, lane);
      if (lane < lane_index()) index += theirs;
    }
    const int n_extra = (__shfl_sync(kAllLanes, index + own, 31) - 1) / 3;
    uint32_t first =
        n_extra > 0 && lane_index() == 0 ? atomicAdd(overflow.n_taken, n_extra) + 1 : 0;
    first = __shfl_sync(kAllLanes, first, 0);
    if (uint64_t{first} + n_extra > overflow.capacity) return;

    const auto record_at = [&](int i) {
      return i == 0 ? &record : overflow.records + first + i - 1;
    };
    for (int i = lane_index(); i <= n_extra; i += 32) {
      *record_at(i) = {{}, i < n_extra ? first + i : 0};
    }
    __syncwarp();
    for (; escaped != 0; escaped &= escaped - 1, ++index) {
      const int weight = __ffsll(static_cast<long long>(escaped)) - 1;
      const int col = col_of_pair(weight / 2) + weight % 2;
      record_at(index / 3)->escapes[index % 3] =
          source.value(weight / 2 % 2, col).bits << 16 | row_of_pair(weight / 2) << 8 | col;
    }
  }

  struct Lane {
    uint32_t words[3 * kSteps];
    uint32_t upper, lower;  // the rows' factors
    uint4 first_record;

    __device__ explicit Lane(const Bf12Chunk& chunk)
        : upper(power_of_two(chunk.exponents[quad_index()][0])),
          lower(power_of_two(chunk.exponents[quad_index()][1])),
          first_record(*reinterpret_cast<const uint4*>(&chunk.record)) {
      chunk.codes.read(words);
    }

    __device__ FragmentA<1> levels(int step) const {
      const uint32_t a = words[3 * step];
      const uint32_t b = words[3 * step + 1];
      const uint32_t c = words[3 * step + 2];
      const uint32_t hidden = (a >> 11 & 0x000f000f) | (b >> 7 & 0x00f000f0) |
                              (c >> 3 & 0x07000700) | (c << 1 & 0x80008000);
      return {uint4{bf16x2_multiply(a & kKept, upper), bf16x2_multiply(b & kKept, lower),
                    bf16x2_multiply(c & kKept, upper), bf16x2_multiply(hidden, lower)}};
    }

    // Calls `visit(row, col, weight)` in every lane.
    template <class Visit>
    __device__ void for_each_escape(const EscapeRecord* overflow, const Visit& visit) const {
      const auto decode = [&](uint32_t escape) {
        visit(escape >> 8 & 0xff, escape & 0xff, __uint_as_float(escape & 0xffff0000));
      };
      for (uint4 record = first_record; record.x != 0;
           record = *reinterpret_cast<const uint4*>(overflow + record.w)) {
        decode(record.x);
        if (record.y != 0) decode(record.y);
        if (record.z != 0) decode(record.z);
        if (record.w == 0) break;
      }
    }
  };
};

}  // namespace llamarada::cuda
