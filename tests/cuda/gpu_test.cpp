#include "tests/cuda/gpu_test.h"

#include <cmath>

#include "models/backend.h"

namespace llamarada::test {

Values rounded(Values values) {
  for (float& value : values) value = Bfloat16::nearest(value).value();
  return values;
}

void GpuTest::SetUp() {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  stream_ = cuda::make_stream();
  gpu = cuda::current_gpu(stream_.get());
  // To try the kernels as a smaller GPU runs them.
  if (const char* kilobytes = std::getenv("LLAMARADA_TEST_SHARED_KB")) {
    gpu.max_shared = gpu.stage_shared = std::stoi(kilobytes) << 10;
    gpu.warpgroups = false;
  }
  if (const char* count = std::getenv("LLAMARADA_TEST_SMS")) gpu.n_sms = std::stoi(count);
}

cuda::Activations GpuTest::activations(const Values& values, int cols, bool float32) {
  const int stride = cuda::padded_stride(cols);
  Values wide(values.size() / cols * stride);
  std::vector<Bfloat16> narrow(wide.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t at = i / cols * stride + i % cols;
    wide[at] = values[i];
    narrow[at] = Bfloat16::nearest(values[i]);
  }
  void* data = float32 ? static_cast<void*>(to_device(wide)) : to_device(narrow);
  return {static_cast<std::byte*>(data), stride, float32};
}

cuda::Floats GpuTest::floats(const Values& values, int cols) {
  const cuda::Activations view = activations(values, cols, true);
  return {view.row<float>(0), view.stride};
}

cuda::Activations GpuTest::unwritten(int n_rows, int cols, bool float32) {
  return activations(Values(int64_t{n_rows} * cols, NAN), cols, float32);
}

cuda::Floats GpuTest::unwritten(int n_rows, int cols) {
  return floats(Values(int64_t{n_rows} * cols, NAN), cols);
}

Values GpuTest::read(const cuda::Activations& view, int n_rows, int cols) const {
  const auto bytes = to_host(view.data, view.row(n_rows) - view.data);
  const cuda::Activations copy{const_cast<std::byte*>(bytes.data()), view.stride, view.float32};
  Values values(int64_t{n_rows} * cols);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = view.float32 ? copy.row<float>(i / cols)[i % cols]
                             : copy.row<Bfloat16>(i / cols)[i % cols].value();
  }
  return values;
}

Values GpuTest::read(const cuda::Floats& view, int n_rows, int cols) const {
  return read(as_activations(view), n_rows, cols);
}

const cuda::Matrix& GpuTest::matrix(const std::vector<Tensor>& parts, MatrixRole role,
                                    bool pack_bf16) {
  StoredMatrix stored;
  for (const Tensor& part : parts) stored.push_back({part, part.type});
  cuda::WeightStore& store = stores_.emplace_back(gpu, pack_bf16);
  const cuda::Matrix* result = store.add(stored, role);
  store.upload();
  return *result;
}

}  // namespace llamarada::test
