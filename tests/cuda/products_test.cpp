// The matvec, the GEMMs and the kernels between products, against the CPU's.
#include "kernels/cpu/embed.h"
#include "kernels/cpu/gate.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/rmsnorm.h"
#include "kernels/cuda/gate.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_fused.h"
#include "kernels/cuda/matvec.h"
#include "kernels/cuda/norm.h"
#include "tests/cuda/gpu_test.h"

namespace llamarada::test {
namespace {

using enum WeightType;

// Both sides multiply the same exact values, so only the order of float32 sums differs.
constexpr double kSumRounding = 1e-5;
constexpr float kEps = 1e-5F;

Values product(const std::vector<Tensor>& parts, const Values& x) {
  int64_t rows = 0;
  for (const Tensor& part : parts) rows += part.rows;
  const int n_rows = static_cast<int>(x.size() / parts[0].cols);
  Values out(n_rows * rows);
  cpu::matmul(parts, x.data(), n_rows, out.data());
  return out;
}

Values normed(Values x, const Values& weights) {
  cpu::rmsnorm(x.data(), x.size() / weights.size(), weights, kEps, x.data());
  return x;
}

// `b` repeats to the length of `a`.
Values plus(Values a, const Values& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += b[i % b.size()];
  return a;
}

class GpuProducts : public GpuTest {
 protected:
  Values matvec(const cuda::Matrix& packed, const Values& x, bool float32 = false,
                const float* bias = nullptr) {
    const int n_rows = static_cast<int>(x.size() / packed.cols);
    const cuda::Floats out = unwritten(n_rows, packed.n_rows());
    matvec_store(gpu, scratch(), packed,
                 {.x = activations(x, packed.cols, float32), .n_rows = n_rows}, bias, out);
    return read(out, n_rows, packed.n_rows());
  }

  const float* vector(const Values& values) { return floats(values, std::ssize(values)).data; }

  // A test's launches share it, as a model's do.
  const cuda::WayScratch& scratch() {
    return scratch_ ? *scratch_ : scratch_.emplace(gpu, 1 << 16, 1 << 15);
  }

 private:
  std::optional<cuda::WayScratch> scratch_;
};

TEST_F(GpuProducts, MatvecOfEveryTypeOnAwkwardShapes) {
  for (const WeightType type : kAllWeightTypes) {
    for (const auto& [rows, width] : {std::pair{1, 1}, {17, 172}, {100, 2304}, {4500, 576}}) {
      const int cols = round_up(width, block_size(type));
      const OwnedTensor tensor = random_tensor(type, rows, cols, rows);
      const cuda::Matrix& packed = matrix({tensor});
      // Eleven rows in one step, then one alone.
      const Values x = rounded(random_floats(12 * cols, 2, 1, 0.5F));
      Values actual = matvec(packed, Values(x.begin(), x.end() - cols));
      std::ranges::copy(matvec(packed, Values(x.end() - cols, x.end())),
                        std::back_inserter(actual));
      EXPECT_TRUE(is_close(actual, product({tensor}, x), kSumRounding))
          << name_of(type) << " " << rows << " x " << cols;
    }
  }
}

// Few enough launches for tools/sanitize.sh to watch them all.
TEST_F(GpuProducts, BrieflyOnEachKernel) {
  constexpr int kDim = 200, kCols = 1280;
  const OwnedTensor down = random_tensor(kQ4_K, kDim, kCols, 1);
  const OwnedTensor next = random_tensor(kBF16, 50, kDim, 2);
  const Values weights = random_floats(kDim, 3, 0.2F, 1);
  for (const int n_rows : {1, 3, 12, 20, 40}) {
    const Values x = rounded(random_floats(n_rows * kCols, 4));
    const Values start = random_floats(n_rows * kDim, 5);
    const cuda::Residual residual{floats(start, kDim), vector(weights),
                                  unwritten(n_rows, kDim, false),
                                  unwritten(n_rows, ceil_div(kDim, cuda::kTileRows))};
    const cuda::Floats out = unwritten(n_rows, 50);
    matvec_add(gpu, scratch(), matrix({down}),
               {.x = activations(x, kCols, false), .n_rows = n_rows}, residual);
    matvec_store(gpu, scratch(), matrix({next}),
                 {residual.weighted, n_rows, residual.squares, kEps}, nullptr, out);

    const Values sum = plus(product({down}, x), start);
    EXPECT_TRUE(is_close(read(residual.values, n_rows, kDim), sum, kSumRounding)) << n_rows;
    EXPECT_TRUE(
        is_close(read(out, n_rows, 50), product({next}, normed(sum, weights)), kBfloat16Rounding))
        << n_rows;
  }
}

TEST_F(GpuProducts, MatvecOnRealShapes) {
  for (const auto& [type, rows, cols] : {std::tuple{kQ4_K, 28672, 1024},
                                         {kQ6_K, 4096, 14336},
                                         {kBF16, 2048, 8192},
                                         {kQ8_0, 50257, 896}}) {
    const OwnedTensor tensor = random_tensor(type, rows, cols, 1);
    const Values x = rounded(random_floats(3 * cols, 2));
    const Values expected = product({tensor}, x);
    for (const bool pack : {true, false}) {
      EXPECT_TRUE(
          is_close(matvec(matrix({tensor}, MatrixRole::kProduct, pack), x), expected, kSumRounding))
          << name_of(type);
    }
  }
}

TEST_F(GpuProducts, MatvecAddsChainsOfEscapes) {
  Values values = rounded(random_floats(64 * 512, 1));
  for (int row = 0; row < 16; ++row)
    values[row * 512 + 130] = 0x1p20F * static_cast<float>(row - 8);
  const OwnedTensor tensor = float_tensor(values, 64, 512);
  const cuda::Matrix& packed = matrix({tensor});
  ASSERT_EQ(packed.segments[0].layout, cuda::Layout::kBf12);
  const Values x = rounded(random_floats(19 * 512, 2));
  EXPECT_TRUE(is_close(matvec(packed, x), product({tensor}, x), kSumRounding));
}

TEST_F(GpuProducts, MatvecKeepsFloat32Activations) {
  for (const WeightType type : {kF32, kBF16}) {
    const OwnedTensor tensor = random_tensor(type, 300, 1001, 1);
    const Values x = random_floats(13 * 1001, 2);
    EXPECT_TRUE(is_close(matvec(matrix({tensor}), x, true), product({tensor}, x), kSumRounding));
  }
}

TEST_F(GpuProducts, MatvecRowsDoNotDependOnEachOther) {
  for (const WeightType type : kAllWeightTypes) {
    const cuda::Matrix& packed = matrix({random_tensor(type, 5000, 1280, 1)});
    const Values x = random_floats(64 * 1280, 2);
    const Values all = matvec(packed, x);
    for (const int count : {1, 2, 4, 5, 8, 9, 16, 17, 33}) {
      EXPECT_TRUE(is_identical(matvec(packed, Values(x.end() - count * 1280, x.end())),
                               std::span(all).last(count * 5000)))
          << name_of(type) << " by " << count;
    }
  }
}

// With many rows, a band of tiles is shared by a block for each way, by a few blocks, or by none.
TEST_F(GpuProducts, BlocksThatShareTilesKeepTheOrderOfSums) {
  for (const auto& [type, rows, cols] :
       {std::tuple{kQ4_K, 200, 2304}, {kBF16, 3000, 1100}, {kF16, 40000, 520}}) {
    const cuda::Matrix& packed = matrix({random_tensor(type, rows, cols, 1)});
    const Values x = random_floats(50 * cols, 2);
    const Values all = matvec(packed, x);
    for (const int first : {0, 21, 42}) {
      const Values few(x.begin() + first * cols, x.begin() + (first + 8) * cols);
      EXPECT_TRUE(is_identical(matvec(packed, few), std::span(all).subspan(first * rows, 8 * rows)))
          << rows << " x " << cols << " from row " << first;
    }
  }
}

// A block's tiles take several rounds here, and its warps several columns.
TEST_F(GpuProducts, FusedRowsDoNotDependOnEachOther) {
  constexpr int kDim = 2304, kHidden = 17000, kRows = 64;
  const cuda::Matrix& gate_up =
      matrix({random_tensor(kQ4_K, kHidden, kDim, 1), random_tensor(kQ4_K, kHidden, kDim, 2)},
             MatrixRole::kGateUp);
  const cuda::Matrix& wide = matrix({random_tensor(kQ6_K, kHidden, 256, 3)});
  const cuda::Matrix& narrow = matrix({random_tensor(kBF16, kDim, 1000, 4)});
  const Values x = random_floats(kRows * 1000, 5), start = random_floats(kRows * kHidden, 6);
  const Values weights = random_floats(kHidden, 7);

  // The wide residual, and the hidden values that follow from the narrow one.
  const auto run = [&](int n_rows) {
    const auto add = [&](const cuda::Matrix& packed) {
      const int dim = packed.n_rows();
      const cuda::Residual residual{floats({start.begin(), start.begin() + n_rows * dim}, dim),
                                    vector(weights), unwritten(n_rows, dim, false),
                                    unwritten(n_rows, ceil_div(dim, cuda::kTileRows))};
      const Values own(x.begin(), x.begin() + n_rows * packed.cols);
      matvec_add(gpu, scratch(), packed,
                 {.x = activations(own, packed.cols, false), .n_rows = n_rows}, residual);
      return residual;
    };
    const cuda::Residual many_tiles = add(wide), residual = add(narrow);
    const cuda::Activations hidden = unwritten(n_rows, kHidden, true);
    matvec_gate(gpu, scratch(), gate_up, {residual.weighted, n_rows, residual.squares, kEps},
                Activation::kSilu, hidden);
    return std::pair{read(many_tiles.values, n_rows, kHidden), read(hidden, n_rows, kHidden)};
  };
  const auto [sums, hidden] = run(kRows);
  for (const int count : {1, 3, 8, 13, 40}) {
    const auto [own_sums, own_hidden] = run(count);
    EXPECT_TRUE(is_identical(own_sums, std::span(sums).first(count * kHidden))) << count;
    EXPECT_TRUE(is_identical(own_hidden, std::span(hidden).first(count * kHidden))) << count;
  }
}

TEST_F(GpuProducts, OneLaunchTakesMixedTypesAndABias) {
  const OwnedTensor q = random_tensor(kQ4_K, 1000, 512, 1), k = random_tensor(kBF16, 24, 512, 2),
                    v = random_tensor(kQ6_K, 24, 512, 3);
  const Values x = rounded(random_floats(70 * 512, 4));
  const Values bias = random_floats(1048, 5);
  const Values expected = plus(product({q, k, v}, x), bias);
  const cuda::Matrix& packed = matrix({q, k, v});
  EXPECT_TRUE(is_close(matvec(packed, x, false, vector(bias)), expected, kSumRounding));

  // Scratch for 96 rows at a time. cuBLAS gets each weight as the nearest bfloat16.
  const cuda::Activations out = unwritten(70, 1048, true);
  cuda::Gemm(gpu, 96 * 512 * 2).store(packed, activations(x, 512, false), 70, vector(bias), out);
  EXPECT_TRUE(is_close(read(out, 70, 1048), expected, kBfloat16Rounding));
}

// Through the fused kernel, where the GPU has it, and through cuBLAS.
class GpuGemm : public GpuProducts, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    GpuProducts::SetUp();
    if (GetParam() && !gpu.warpgroups) GTEST_SKIP() << "the fused GEMM needs sm_90a";
    gpu.warpgroups = GetParam();
  }

  // Both multiply by the nearest bfloat16 to each weight.
  static OwnedTensor nearest(const Tensor& tensor) {
    std::vector<Row> rows(tensor.rows);
    for (Token i = 0; Row& row : rows) row.token = i++;
    Values values(tensor.rows * tensor.cols);
    cpu::embed(tensor, rows, 1, values.data());
    return float_tensor(rounded(values), tensor.rows, tensor.cols);
  }

  void expect_sum(const Tensor& tensor, int n_rows, bool pack_bf16 = true) {
    const int rows = static_cast<int>(tensor.rows), cols = static_cast<int>(tensor.cols);
    const Values x = rounded(random_floats(n_rows * cols, 2));
    const Values start = random_floats(n_rows * rows, 3, 0.01F);
    const cuda::Floats out = floats(start, rows);
    cuda::Gemm(gpu, 1 << 20)
        .add(matrix({tensor}, MatrixRole::kProduct, pack_bf16), activations(x, cols, false), n_rows,
             out);
    EXPECT_TRUE(
        is_close(read(out, n_rows, rows), plus(product({nearest(tensor)}, x), start), kSumRounding))
        << name_of(tensor.type) << " " << rows << " x " << cols << " by " << n_rows;
  }
};

INSTANTIATE_TEST_SUITE_P(Fused, GpuGemm, testing::Bool());

TEST_P(GpuGemm, EveryTypeOnAwkwardShapes) {
  for (const WeightType type : kAllWeightTypes) {
    for (const auto& [rows, width, n_rows] :
         {std::tuple{1, 1, 65}, {139, 1100, 300}, {9000, 300, 250}}) {
      expect_sum(random_tensor(type, rows, round_up(width, block_size(type)), rows), n_rows);
    }
  }
  expect_sum(random_tensor(kBF16, 300, 700, 1), 130, false);
}

TEST_P(GpuGemm, BrieflyOnSeveralTasksForEachBlock) {
  gpu.n_sms = 4;
  expect_sum(random_tensor(kQ4_K, 300, 512, 1), 2500);
  expect_sum(random_tensor(kQ6_K, 600, 256, 1), 500);  // long runs, and then short ones
  expect_sum(random_tensor(kBF16, 700, 1100, 1), 100);
}

TEST_P(GpuGemm, ChainsOfEscapes) {
  Values values = rounded(random_floats(64 * 512, 1));
  for (int i = 0; i < 128; ++i)
    values[i % 16 * 512 + 128 + i] = 0x1p20F * static_cast<float>(i - 70);
  const OwnedTensor tensor = float_tensor(values, 64, 512);
  expect_sum(tensor, 70);
}

TEST_F(GpuProducts, FusedGemmGates) {
  if (!gpu.warpgroups) GTEST_SKIP() << "the fused GEMM needs sm_90a";
  constexpr int kHidden = 172, kCols = 200, kRows = 131;
  const Values x = rounded(random_floats(kRows * kCols, 3, 2));
  const OwnedTensor gate = random_tensor(kBF16, kHidden, kCols, 1);
  const OwnedTensor up = random_tensor(kBF16, kHidden, kCols, 2);
  for (const Activation activation : {Activation::kSilu, Activation::kGeluTanh}) {
    Values expected(kRows * kHidden);
    cpu::gate(activation, product({gate, up}, x).data(), kRows, kHidden, expected.data());
    const cuda::Activations hidden = unwritten(kRows, kHidden, false);
    fused_gemm(gpu, matrix({gate, up}, MatrixRole::kGateUp), activations(x, kCols, false), kRows,
               {cuda::Epilogue::kGate, hidden, nullptr, activation});
    EXPECT_TRUE(is_close(read(hidden, kRows, kHidden), expected, kBfloat16Rounding));
  }
}

TEST_F(GpuProducts, GemmAddsInFloat32) {
  const OwnedTensor tensor = random_tensor(kF32, 64, 172, 1);
  const Values x = random_floats(65 * 172, 2), start = random_floats(65 * 64, 3);
  const cuda::Floats out = floats(start, 64);
  cuda::Gemm(gpu, 1 << 20).add(matrix({tensor}), activations(x, 172, true), 65, out);
  EXPECT_TRUE(is_close(read(out, 65, 64), plus(product({tensor}, x), start), kSumRounding));
}

TEST_F(GpuProducts, GatingFusedAndApart) {
  constexpr int kHidden = 172, kCols = 256, kRows = 5;
  const Values x = rounded(random_floats(kRows * kCols, 3, 2));
  const cuda::MatvecInput input{.x = activations(x, kCols, false), .n_rows = kRows};
  for (const Activation activation : {Activation::kSilu, Activation::kGeluTanh}) {
    for (const WeightType up_type : {kQ4_K, kQ5_0}) {
      const OwnedTensor gate = random_tensor(kQ4_K, kHidden, kCols, 1);
      const OwnedTensor up = random_tensor(up_type, kHidden, kCols, 2);
      Values expected(kRows * kHidden);
      cpu::gate(activation, product({gate, up}, x).data(), kRows, kHidden, expected.data());

      const cuda::Matrix& packed = matrix({gate, up}, MatrixRole::kGateUp);
      const cuda::Floats products = unwritten(kRows, packed.n_rows());
      cuda::Activations hidden = unwritten(kRows, kHidden, true);
      matvec_store(gpu, scratch(), packed, input, nullptr, products);
      cuda::gate(gpu, packed, as_activations(products), kRows, activation, hidden);
      EXPECT_TRUE(is_close(read(hidden, kRows, kHidden), expected, kSumRounding));
      if (up_type != kQ4_K) continue;
      hidden = unwritten(kRows, kHidden, true);
      matvec_gate(gpu, scratch(), packed, input, activation, hidden);
      EXPECT_TRUE(is_close(read(hidden, kRows, kHidden), expected, kSumRounding));
    }
  }
}

TEST_F(GpuProducts, ANormSpansTwoMatvecs) {
  for (const auto& [dim, n_rows] : {std::pair{72, 1}, {4200, 10}}) {
    const OwnedTensor down = random_tensor(kF32, dim, 100, 1),
                      next = random_tensor(kF32, 50, dim, 2);
    const Values x = random_floats(n_rows * 100, 3), start = random_floats(n_rows * dim, 4, 30);
    const Values weights = random_floats(dim, 5, 0.2F, 1);
    const cuda::Residual residual{floats(start, dim), vector(weights), unwritten(n_rows, dim, true),
                                  unwritten(n_rows, ceil_div(dim, cuda::kTileRows))};
    const cuda::Floats out = unwritten(n_rows, 50);
    matvec_add(gpu, scratch(), matrix({down}), {.x = activations(x, 100, true), .n_rows = n_rows},
               residual);
    matvec_store(gpu, scratch(), matrix({next}),
                 {residual.weighted, n_rows, residual.squares, kEps}, nullptr, out);

    const Values sum = plus(product({down}, x), start);
    EXPECT_TRUE(is_close(read(residual.values, n_rows, dim), sum, kSumRounding));
    EXPECT_TRUE(
        is_close(read(out, n_rows, 50), product({next}, normed(sum, weights)), kSumRounding));
  }
}

TEST_F(GpuProducts, EmbedsEveryType) {
  const std::vector<Row> rows = {{0, 0, 0, 0}, {0, 0, 40, 0}, {0, 0, 25, 0}};
  for (const WeightType type : kAllWeightTypes) {
    const int dim = round_up(2500, block_size(type));
    const OwnedTensor table = random_tensor(type, 41, dim, 1);
    const Values weights = random_floats(dim, 2);
    const cuda::Norm norm{unwritten(3, dim), 3,    dim,
                          vector(weights),   kEps, unwritten(3, dim, true)};
    embed_and_norm(gpu, matrix({table}), to_device(rows), 3, norm);
    Values expected(3 * dim);
    cpu::embed(table, rows, 3, expected.data());
    EXPECT_TRUE(is_identical(read(norm.residual, 3, dim), expected)) << name_of(type);
    EXPECT_TRUE(is_close(read(norm.normed, 3, dim), normed(expected, weights), kSumRounding));
  }
}

TEST_F(GpuProducts, AddsAPostNormedBranch) {
  for (const auto& [dim, n_rows] : {std::pair{1, 1}, {1153, 200}}) {
    const Values start = random_floats(n_rows * dim, 1),
                 branch = random_floats(n_rows * dim, 2, 1e5F);
    const Values post = random_floats(dim, 3), weights = random_floats(dim, 4);
    const cuda::Norm norm{floats(start, dim), n_rows, dim,
                          vector(weights),    kEps,   unwritten(n_rows, dim, false)};
    add_and_norm(gpu, floats(branch, dim), vector(post), norm);
    const Values sum = plus(normed(branch, post), start);
    EXPECT_TRUE(is_close(read(norm.residual, n_rows, dim), sum, kSumRounding));
    EXPECT_TRUE(is_close(read(norm.normed, n_rows, dim), normed(sum, weights), kBfloat16Rounding));
  }
}

}  // namespace
}  // namespace llamarada::test
