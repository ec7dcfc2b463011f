// Every product is summed in one order: lane by lane along a segment of columns, then across the
// lanes, then segment after segment. So one row of `x`, which meets weights as they are decoded,
// gets the same bits as many rows, which meet a panel of weights that was decoded once for all.
#include "kernels/cpu/matmul_simd.h"

#include "kernels/cpu/threads.h"

// Highway's own dispatch and assertions live in a shared library, which a copied binary would lack.
#define HWY_IS_DEBUG_BUILD 0
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul_simd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/widen_simd.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace llamarada::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSegment = 1024;                    // columns; a tile's rows of `x` then fit in L1
constexpr int kPanelStride = kSegment + 16;       // keeps the panel's rows out of each other's sets
constexpr int kTileXRows = kLanes == 16 ? 6 : 3;  // sums in three quarters of the registers
constexpr int kCacheLine = 64;

using Four = hn::Vec<hn::Full128<float>>;

template <class Tag>
HWY_INLINE Four add_quarters(Tag tag, hn::Vec<Tag> v) {
  if constexpr (hn::MaxLanes(tag) == 4) {
    return v;
  } else {
    const hn::Half<Tag> half;
    return add_quarters(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// The sum of each vector's lanes.
HWY_INLINE Four add_lanes(const Floats (&sums)[kTileRows]) {
  const auto fold = [](Floats a, Floats b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(kFloats, a, b), hn::InterleaveUpper(kFloats, a, b));
  };
  return add_quarters(kFloats, fold(fold(sums[0], sums[2]), fold(sums[1], sums[3])));
}

// Rows [first, first + kTileRows) of a band, over one segment. The last row stands in for any past
// the band's end.
struct Tile {
  const Band& band;
  int first;
  int64_t begin, end;  // columns

  template <class Stored>
  HWY_INLINE StoredRow<Stored> row(int i) const {
    const Tensor& weights = band.weights;
    const int64_t offset = (band.first + std::min(first + i, band.count - 1)) * weights.cols;
    constexpr int kPerStored = IsBlock<Stored> ? Piece<Stored>::kSize : 1;
    return {reinterpret_cast<const Stored*>(weights.data) + offset / kPerStored, weights.scales,
            offset, std::countr_zero(static_cast<unsigned>(weights.group_size))};
  }

  HWY_INLINE void write(int x_row, Four sums) const {
    constexpr hn::Full128<float> kFour;
    float* out = band.out + x_row * band.out_stride + first;
    if (first + kTileRows <= band.count) {
      hn::StoreU(begin > 0 ? hn::Add(hn::LoadU(kFour, out), sums) : sums, kFour, out);
      return;
    }
    float lanes[kTileRows];
    hn::StoreU(sums, kFour, lanes);
    for (int i = 0; i < band.count - first; ++i) out[i] = begin > 0 ? out[i] + lanes[i] : lanes[i];
  }
};

// Calls `use(i, col, weights)` with each vector of each row of the tile, left to right.
template <class Stored, class Use>
HWY_INLINE void for_each_vector(const Tile& tile, const Use& use) {
  constexpr int kSize = Piece<Stored>::kSize;
  constexpr int kPieceBytes = sizeof(Stored) * (IsBlock<Stored> ? 1 : kSize);
  const StoredRow<Stored> rows[] = {tile.row<Stored>(0), tile.row<Stored>(1), tile.row<Stored>(2),
                                    tile.row<Stored>(3)};

  // The hardware does not follow four short streams, so fetch the next tile, front to back.
  const int64_t row_bytes = tile.band.weights.cols / kSize * kPieceBytes;
  auto ahead = reinterpret_cast<uintptr_t>(rows[0].stored) +
               kTileRows * (row_bytes + tile.begin / kSize * kPieceBytes);

  for (int64_t col = tile.begin; col < tile.end; col += kSize) {
#pragma GCC unroll 16
    for (int line = 0; line < kTileRows * kPieceBytes; line += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + line), 0, 3);
    }
    ahead += kTileRows * kPieceBytes;

    Piece<Stored> a, b, c, d;
    a.open(rows[0], col);
    b.open(rows[1], col);
    c.open(rows[2], col);
    d.open(rows[3], col);
#pragma GCC unroll 32
    for (int i = 0; i < kSize; i += kLanes) {
      use(0, col + i, a.weights(i));
      use(1, col + i, b.weights(i));
      use(2, col + i, c.weights(i));
      use(3, col + i, d.weights(i));
    }
  }
}

template <class Stored>
void multiply_one_row(const Band& band, int64_t n_cols) {
  const float* x = band.x;
  for (int first = 0; first < band.count; first += kTileRows) {
    for (int64_t begin = 0; begin < n_cols; begin += kSegment) {
      const Tile tile{band, first, begin, std::min(begin + kSegment, n_cols)};
      Floats sums[kTileRows] = {};
      for_each_vector<Stored>(tile, [&](int i, int64_t col, Floats weights) HWY_ATTR {
        sums[i] = hn::MulAdd(weights, hn::LoadU(kFloats, x + col), sums[i]);
      });
      tile.write(0, add_lanes(sums));
    }
  }
}

// `panel` is [kTileRows, kPanelStride].
template <class Stored>
void widen_tile(const Tile& tile, float* panel) {
  const int64_t begin = tile.begin;
  for_each_vector<Stored>(tile, [&](int64_t i, int64_t col, Floats weights) HWY_ATTR {
    hn::Store(weights, kFloats, panel + i * kPanelStride + (col - begin));
  });
}

// A widened tile times up to kXRows rows of `x`.
template <int kXRows>
HWY_NOINLINE void multiply_widened(const Tile& tile, const float* panel, int x_row) {
  if constexpr (kXRows > 1) {
    if (x_row + kXRows > tile.band.n_rows) return multiply_widened<kXRows - 1>(tile, panel, x_row);
  }
  const int64_t cols = tile.band.weights.cols;
  const float* x = tile.band.x + x_row * cols + tile.begin;
  Floats sums[kXRows][kTileRows] = {};
  for (int64_t k = 0; k < tile.end - tile.begin; k += kLanes) {
    Floats inputs[kXRows];
#pragma GCC unroll 8
    for (int r = 0; r < kXRows; ++r) inputs[r] = hn::LoadU(kFloats, x + r * cols + k);
#pragma GCC unroll 8
    for (int64_t i = 0; i < kTileRows; ++i) {
      const Floats weights = hn::Load(kFloats, panel + i * kPanelStride + k);
#pragma GCC unroll 8
      for (int r = 0; r < kXRows; ++r) sums[r][i] = hn::MulAdd(weights, inputs[r], sums[r][i]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kXRows; ++r) tile.write(x_row + r, add_lanes(sums[r]));
}

void multiply_many_rows(const Band& band, int64_t n_cols, void (*widen)(const Tile&, float*)) {
  // A tall panel spares reads of `x`; with few rows of `x`, a panel that stays in L1 is worth more.
  const int panel_rows = band.n_rows <= 2 * kTileXRows ? kTileRows : kMaxBandRows;
  float* panel = thread_scratch(int64_t{panel_rows} * kPanelStride);
  for (int top = 0; top < band.count; top += panel_rows) {
    const int bottom = std::min(top + panel_rows, band.count);
    for (int64_t begin = 0; begin < n_cols; begin += kSegment) {
      const int64_t end = std::min(begin + kSegment, n_cols);
      for (int first = top; first < bottom; first += kTileRows) {
        widen({band, first, begin, end}, panel + int64_t{first - top} * kPanelStride);
      }
      for (int x_row = 0; x_row < band.n_rows; x_row += kTileXRows) {
        for (int first = top; first < bottom; first += kTileRows) {
          multiply_widened<kTileXRows>({band, first, begin, end},
                                       panel + int64_t{first - top} * kPanelStride, x_row);
        }
      }
    }
  }
}

int64_t multiply(const Band& band) {
  const Tensor& weights = band.weights;
  const int64_t n_cols = weights.cols / kLanes * kLanes;
  if (weights.type == WeightType::kInt8) {
    const bool one_scale_a_vector = n_cols == weights.cols && weights.group_size >= kLanes &&
                                    std::has_single_bit(static_cast<unsigned>(weights.group_size));
    if (!one_scale_a_vector) return 0;
  }
  visit_stored(weights.type, [&]<class Stored>(std::type_identity<Stored>) {
    if (band.n_rows == 1) {
      multiply_one_row<Stored>(band, n_cols);
    } else {
      multiply_many_rows(band, n_cols, widen_tile<Stored>);
    }
  });
  return n_cols;
}

}  // namespace
}  // namespace llamarada::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace llamarada::cpu {

#if HWY_ARCH_X86_64
Instructions best_instructions() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return Instructions::kPlain;
  return __builtin_cpu_supports("avx512vl") ? Instructions::kAvx512 : Instructions::kAvx2;
}

int64_t multiply_vectors(const Band& band, Instructions instructions) {
  if (instructions == Instructions::kPlain) return 0;
  return instructions == Instructions::kAvx512 ? N_AVX3::multiply(band) : N_AVX2::multiply(band);
}
#else
Instructions best_instructions() { return Instructions::kPlain; }
int64_t multiply_vectors(const Band& /*band*/, Instructions /*instructions*/) { return 0; }
#endif

}  // namespace llamarada::cpu
#endif
