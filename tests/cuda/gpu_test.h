// The fixture of the kernel tests: a GPU, and ways to move rows to it and back.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "kernels/cuda/rows.h"
#include "models/cuda/weights.h"
#include "tests/support/close.h"
#include "tests/support/random.h"

namespace llamarada::test {

using Values = std::vector<float>;

// The nearest bfloat16 to each value.
Values rounded(Values values);

// bfloat16 keeps 8 bits, so rounding to it moves a value by at most this share of its size.
constexpr double kBfloat16Rounding = 0x1p-8;

class GpuTest : public testing::Test {
 protected:
  void SetUp() override;

  // Device memory that lasts as long as the test.
  template <class T>
  T* to_device(const std::vector<T>& values) {
    auto& bytes = memory_.emplace_back(gpu.upload<std::byte>(std::as_bytes(std::span(values))));
    return reinterpret_cast<T*>(bytes.get());
  }

  template <class T>
  std::vector<T> to_host(const T* data, int64_t count) const {
    std::vector<T> values(count);
    gpu.copy(values.data(), data, count * sizeof(T));
    gpu.synchronize();
    return values;
  }

  // `values` is [n_rows, cols]; the padding is zeros.
  cuda::Activations activations(const Values& values, int cols, bool float32);
  cuda::Floats floats(const Values& values, int cols);
  // Rows of NaN, so that an element that no kernel writes fails.
  cuda::Activations unwritten(int n_rows, int cols, bool float32);
  cuda::Floats unwritten(int n_rows, int cols);
  Values read(const cuda::Activations& view, int n_rows, int cols) const;
  Values read(const cuda::Floats& view, int n_rows, int cols) const;

  const cuda::Matrix& matrix(const std::vector<Tensor>& parts,
                             MatrixRole role = MatrixRole::kProduct, bool pack_bf16 = true);

  cuda::Gpu gpu;

 private:
  cuda::Stream stream_;
  std::vector<cuda::DeviceArray<std::byte>> memory_;
  std::deque<cuda::WeightStore> stores_;
};

}  // namespace llamarada::test
