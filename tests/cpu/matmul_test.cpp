#include "kernels/cpu/matmul.h"

#include "tests/support/close.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {

using cpu::Instructions;
using Floats = std::vector<float>;

class Matmul : public testing::TestWithParam<Instructions> {
 protected:
  void SetUp() override {
    if (GetParam() > cpu::best_instructions()) GTEST_SKIP() << "this CPU lacks the instructions";
  }

  static Floats multiply(const std::vector<Tensor>& parts, const float* x, int n_rows) {
    int64_t out_dim = 0;
    for (const Tensor& part : parts) out_dim += part.rows;
    Floats out(n_rows * out_dim, NAN);
    cpu::matmul(parts, x, n_rows, out.data(), GetParam());
    return out;
  }
};

constexpr const char* kNames[] = {"plain", "avx2", "avx512"};
INSTANTIATE_TEST_SUITE_P(With, Matmul,
                         testing::Values(Instructions::kPlain, Instructions::kAvx2,
                                         Instructions::kAvx512),
                         [](const auto& test) { return kNames[test.index]; });

Floats product_in_double(const Tensor& tensor, const Floats& x) {
  const Floats weights = decode_tensor(tensor);
  Floats out;
  for (const float* input = x.data(); input < x.data() + x.size(); input += tensor.cols) {
    for (int64_t i = 0; i < tensor.rows; ++i) {
      const float* row = &weights[i * tensor.cols];
      double sum = 0;
      for (int64_t k = 0; k < tensor.cols; ++k) sum += double{row[k]} * input[k];
      out.push_back(static_cast<float>(sum));
    }
  }
  return out;
}

// Awkward [rows, cols]: the least, odd ones, and just past a band of rows and a segment of columns.
std::vector<std::pair<int, int>> shapes_for(WeightType type) {
  const int block = block_size(type);
  if (block > 1) return {{1, block}, {67, 3 * block}, {6, 1024 + block}};
  return {{1, 1}, {64, 172}, {6, 1025}, {68, 1040}, {5, 7}};
}

TEST_P(Matmul, MatchesDoublePrecision) {
  for (const WeightType type : kAllWeightTypes) {
    for (const auto& [rows, cols] : shapes_for(type)) {
      const OwnedTensor weights = random_tensor(type, rows, cols, 1);
      const Floats x = random_floats(int64_t{13} * cols, 2);
      EXPECT_TRUE(is_close(multiply({weights}, x.data(), 13), product_in_double(weights, x), 2e-6))
          << name_of(type) << " " << rows << " x " << cols;
    }
  }
}

TEST_P(Matmul, ARowsBitsDoNotDependOnTheOthers) {
  constexpr int kMostRows = 17;
  for (const WeightType type : kAllWeightTypes) {
    for (const auto& [rows, cols] : shapes_for(type)) {
      const OwnedTensor weights = random_tensor(type, rows, cols, 3);
      const Floats x = random_floats(int64_t{kMostRows} * cols, 4);
      Floats singly;
      for (int64_t r = 0; r < kMostRows; ++r) {
        const Floats out = multiply({weights}, &x[r * cols], 1);
        singly.insert(singly.end(), out.begin(), out.end());
        ASSERT_TRUE(is_identical(multiply({weights}, x.data(), static_cast<int>(r) + 1), singly))
            << name_of(type) << " " << rows << " x " << cols << ", " << r + 1 << " rows";
      }
    }
  }
}

TEST_P(Matmul, UsesEveryWeightExactly) {
  constexpr int64_t kDim = 256;
  Floats identity(kDim * kDim);
  for (int64_t i = 0; i < kDim; ++i) identity[i * kDim + i] = 1;
  for (const WeightType type : kAllWeightTypes) {
    const OwnedTensor weights = random_tensor(type, 1, kDim, 5);
    EXPECT_TRUE(is_identical(multiply({weights}, identity.data(), kDim), decode_tensor(weights)))
        << name_of(type);
  }
}

TEST_P(Matmul, StacksPartsOfDifferentTypes) {
  const OwnedTensor parts[] = {random_tensor(WeightType::kQ4_K, 301, 512, 6),
                               random_tensor(WeightType::kBF16, 3, 512, 7),
                               random_tensor(WeightType::kQ6_K, 70, 512, 8)};
  const Floats x = random_floats(1024, 9);
  Floats expected;
  for (const float* input : {x.data(), x.data() + 512}) {
    for (const Tensor& part : parts) {
      const Floats out = multiply({part}, input, 1);
      expected.insert(expected.end(), out.begin(), out.end());
    }
  }
  EXPECT_TRUE(is_identical(multiply({parts[0], parts[1], parts[2]}, x.data(), 2), expected));
}

TEST_P(Matmul, KeepsANanWeightVisible) {
  const OwnedTensor weights = random_tensor(WeightType::kF16, 2, 64, 10);
  reinterpret_cast<Half*>(weights.writable())[70] = Half::nearest(NAN);
  const Floats out = multiply({weights}, random_floats(64, 11).data(), 1);
  EXPECT_TRUE(std::isfinite(out[0]));
  EXPECT_TRUE(std::isnan(out[1]));
}

}  // namespace
}  // namespace llamarada::test
