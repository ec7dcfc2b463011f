// What only the CPU back end promises.
#include <gmock/gmock.h>

#include "models/backend.h"
#include "src/base/error.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(CpuBackend, CountsWeightsAsItHoldsThem) {
  OwnedModel model = random_model(make_config({.n_layers = 1}));
  model.weights.layers[0].w_down[0].run_as = WeightType::kBF16;
  int64_t held = -model.weights.layers[0].w_down[0].stored.bytes() / 2;
  for (const Tensor& tensor : model.tensors) held += tensor.bytes();

  std::vector<int64_t> progress;
  const auto on_progress = [&](int64_t done, int64_t total) {
    progress.push_back(done);
    EXPECT_EQ(total, held);
  };
  const auto backend = make_cpu_backend(model, {.on_progress = on_progress});
  ASSERT_EQ(progress.size(), model.tensors.size());
  EXPECT_EQ(progress.back(), held);
  EXPECT_EQ(backend->info().weight_bytes, held - model.weights.embedding[0].stored.bytes());
}

TEST(CpuBackend, RefusesCallsOutOfOrder) {
  const OwnedModel model = random_model(make_config());
  const auto backend = make_cpu_backend(model, {});
  backend->set_rows({{{0, 0, 1, 0}}});
  EXPECT_THAT([&] { backend->launch(0); }, ThrowsMessage<Error>(HasSubstr("map them first")));
  EXPECT_THAT([&] { backend->collect(); }, ThrowsMessage<Error>(HasSubstr("launch one first")));
  backend->map_pages(0, 0, std::vector{3});
  backend->launch(0);
  EXPECT_THAT([&] { backend->launch(0); }, ThrowsMessage<Error>(HasSubstr("collect it first")));
  EXPECT_EQ(backend->collect().size(), 1);
}

}  // namespace
}  // namespace llamarada::test
