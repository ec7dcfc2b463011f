// Packing weights into chunks loses nothing.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "kernels/cuda/expand.h"
#include "src/formats/checkpoint.h"
#include "tests/cuda/gpu_test.h"

namespace llamarada::test {
namespace {

using cuda::Layout;

class GpuWeights : public GpuTest {
 protected:
  Values expanded(const cuda::Matrix& packed, int first, int count) {
    const cuda::Activations out = unwritten(count, packed.cols, true);
    cuda::expand(gpu, packed, first, count, out);
    return read(out, count, packed.cols);
  }

  // A chunk of 12-bit weights ends in its first record of escapes.
  int64_t count_escapes(const cuda::Segment& segment) const {
    const int stride = cuda::chunk_shape(segment.layout).bytes / sizeof(cuda::EscapeRecord);
    const auto records = to_host(reinterpret_cast<const cuda::EscapeRecord*>(segment.chunks),
                                 int64_t{stride} * segment.n_tiles() * segment.n_chunks);
    int64_t count = 0;
    for (size_t last = stride - 1; last < records.size(); last += stride) {
      for (auto record = records[last];; record = to_host(segment.overflow + record.next, 1)[0]) {
        count += 3 - std::ranges::count(record.escapes, 0U);
        if (record.next == 0) break;
      }
    }
    return count;
  }

  // Returns the layout that the weights were given.
  Layout expect_same_bits(const Values& values, int rows, int cols) {
    const OwnedTensor tensor = random_tensor(WeightType::kBF16, rows, cols, 1);
    auto* stored = reinterpret_cast<Bfloat16*>(tensor.writable());
    for (size_t i = 0; i < values.size(); ++i) stored[i].bits = bits_as<uint32_t>(values[i]) >> 16;
    const cuda::Matrix& packed = matrix({tensor});
    const Values back = expanded(packed, 0, rows);
    int n_wrong = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const bool same = std::isnan(stored[i].value())
                            ? std::isnan(back[i])
                            : bits_as<uint32_t>(back[i]) == uint32_t{stored[i].bits} << 16;
      n_wrong += same ? 0 : 1;
    }
    EXPECT_EQ(n_wrong, 0);
    return packed.segments[0].layout;
  }
};

TEST_F(GpuWeights, EveryTypeExpandsToItsExactValues) {
  for (const WeightType type : kAllWeightTypes) {
    for (const int cols : {3 * block_size(type), 1024, round_up(172, block_size(type))}) {
      const OwnedTensor tensor = random_tensor(type, 37, cols, cols);
      EXPECT_TRUE(is_identical(expanded(matrix({tensor}), 0, 37), decode_tensor(tensor)))
          << name_of(type) << " by " << cols;
    }
  }
}

TEST_F(GpuWeights, ASlabMayCrossSegments) {
  const OwnedTensor a = random_tensor(WeightType::kQ4_K, 24, 256, 1);
  const OwnedTensor b = random_tensor(WeightType::kQ6_K, 40, 256, 2);
  Values all = decode_tensor(a);
  std::ranges::copy(decode_tensor(b), std::back_inserter(all));
  EXPECT_TRUE(
      is_identical(expanded(matrix({a, b}), 16, 32), std::span(all).subspan(16 * 256, 32 * 256)));
}

TEST_F(GpuWeights, TwelveBitsKeepZerosSubnormalsAndOutliers) {
  constexpr int kRows = 200, kCols = 1000;
  Values values = random_floats(kRows * kCols, 1, 0.02F);
  const float odd[] = {0,    -0.0F,    1e-39F,    -1e-40F, 1e-20F, 3e38F,
                       7e4F, INFINITY, -INFINITY, NAN,     30};
  for (size_t i = 0; i < 20 * std::size(odd); ++i) values[i * 863] = odd[i % std::size(odd)];
  for (int col = 0; col < kCols; ++col) {
    values[5 * kCols + col] = 0;
    values[6 * kCols + col] *= 1e-19F;
    values[7 * kCols + col] *= 1e-37F;
  }
  for (int row = 0; row < 32; ++row) values[row * kCols + 77] *= 1e-9F;
  EXPECT_EQ(expect_same_bits(values, kRows, kCols), Layout::kBf12);
}

TEST_F(GpuWeights, TwelveBitsKeepHeavyTails) {
  constexpr int kRows = 512, kCols = 1024;
  Values values = random_floats(kRows * kCols, 1, 0.02F);
  const Values spread = random_floats(kRows * kCols, 2, 0.8F);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= std::exp(spread[i]);
  EXPECT_EQ(expect_same_bits(values, kRows, kCols), Layout::kBf12);
}

TEST_F(GpuWeights, TwelveBitsKeepATrainedModel) {
  const char* folder = std::getenv("LLAMARADA_TRAINED_CUT");
  if (folder == nullptr) GTEST_SKIP() << "LLAMARADA_TRAINED_CUT names no bfloat16 model";
  const Checkpoint checkpoint = load_checkpoint(folder);
  const StoredWeights& weights = checkpoint.model.weights;
  StoredMatrix parts = weights.embedding;
  for (const auto& layer : weights.layers) {
    for (const auto* stored : {&layer.wqkv, &layer.wo, &layer.w_gate_up, &layer.w_down}) {
      parts.insert(parts.end(), stored->begin(), stored->end());
    }
  }
  int64_t n_weights = 0;
  int64_t n_escapes = 0;
  for (const auto& [tensor, run_as] : parts) {
    const cuda::Matrix& packed = matrix({tensor});
    ASSERT_EQ(packed.segments[0].layout, Layout::kBf12);
    EXPECT_TRUE(is_identical(expanded(packed, 0, tensor.rows), decode_tensor(tensor)));
    n_weights += tensor.rows * tensor.cols;
    n_escapes += count_escapes(packed.segments[0]);
  }
  std::cout << n_escapes << " escapes in " << n_weights << " weights\n";
}

TEST_F(GpuWeights, AMatrixOfTooManyEscapesStaysPlain) {
  Values every_value(1 << 16);
  for (uint32_t i = 0; i < every_value.size(); ++i)
    every_value[i] = bits_as<float>(i * 40503 << 16);
  EXPECT_EQ(expect_same_bits(every_value, 256, 256), cuda::layout_of(WeightType::kBF16));
}

TEST_F(GpuWeights, Float32NarrowsOnlyIfEveryValueSurvives) {
  Values values = rounded(random_floats(64 * 256, 1));
  const cuda::Matrix& narrow = matrix({float_tensor(values, 64, 256)});
  EXPECT_EQ(narrow.segments[0].layout, Layout::kBf12);
  EXPECT_TRUE(is_identical(expanded(narrow, 0, 64), values));

  values.back() = 1.0000001F;
  EXPECT_TRUE(is_identical(expanded(matrix({float_tensor(values, 64, 256)}), 0, 64), values));
}

}  // namespace
}  // namespace llamarada::test
