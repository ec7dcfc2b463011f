// The GPU's sampler draws the very tokens that the CPU's does.
#include "kernels/cuda/sample.h"

#include <cmath>

#include "kernels/cpu/sample.h"
#include "tests/cuda/gpu_test.h"

namespace llamarada::test {
namespace {

class GpuSampler : public GpuTest {
 protected:
  // Each sampling is a row, and draws from the same logits at several positions.
  void expect_cpu_tokens(const Values& logits, const std::vector<Sampling>& samplings,
                         int n_steps) {
    const int n_tokens = static_cast<int>(logits.size()),
              n_rows = static_cast<int>(samplings.size());
    Values repeated;
    std::vector<Row> rows;
    std::vector<cuda::SlotSampling> slots;
    for (int r = 0; r < n_rows; ++r) {
      repeated.insert(repeated.end(), logits.begin(), logits.end());
      rows.push_back({r, 0, 0, 0});
      slots.push_back({samplings[r]});
    }
    const cuda::Sampler sampler{
        .logits = floats(repeated, n_tokens),
        .n_tokens = n_tokens,
        .rows = to_device(rows),
        .n_rows = n_rows,
        .slots = to_device(slots),
        .scratch =
            to_device(std::vector<std::byte>(n_rows * cuda::sampler_scratch_bytes(n_tokens))),
        .sampled = to_device(std::vector<Token>(cuda::kSampledSteps * kMaxDecodeRows))};
    for (int position = 0; position < n_steps; ++position) {
      cuda::sample(gpu, sampler);
      rows = to_host(sampler.rows, n_rows);
      for (int r = 0; r < n_rows; ++r) {
        ASSERT_EQ(rows[r].position, position + 1);
        ASSERT_EQ(rows[r].token, cpu::sample(logits, samplings[r], position))
            << "sampling " << r << " of " << n_tokens << " tokens at " << position;
      }
    }
  }
};

const std::vector<Sampling> kSamplings = {
    {.temperature = 0},
    {.seed = 1},
    {.top_p = 0.9F, .seed = 2},
    {.top_p = 0.001F, .seed = 3},
    {.temperature = 0.1F, .top_k = 40, .seed = 4},
    {.temperature = 2, .top_k = 3000, .top_p = 0.5F, .seed = 5},
    {.top_k = 1, .seed = 6},
    {.temperature = 0.7F, .top_p = 0.95F, .min_p = 0.05F, .seed = 7},
};

TEST_F(GpuSampler, OnFlatAndPeakedLogits) {
  for (const float deviation : {1e-3F, 1.3F, 8.0F}) {
    expect_cpu_tokens(random_floats(128'256, 1, deviation), kSamplings, 6);
  }
}

TEST_F(GpuSampler, OnSmallVocabularies) {
  for (const int n_tokens : {1, 5, 2049})
    expect_cpu_tokens(random_floats(n_tokens, 2), kSamplings, 50);
}

TEST_F(GpuSampler, WithTies) {
  expect_cpu_tokens(Values(5000, -3), kSamplings, 20);
  Values steps = random_floats(5000, 3, 2);
  for (float& logit : steps) logit = std::round(logit);
  expect_cpu_tokens(steps, kSamplings, 20);
}

TEST_F(GpuSampler, WhenOneBinHoldsNearlyAll) {
  Values logits = random_floats(9000, 4, 1e-3F);
  logits[17] = -60;
  expect_cpu_tokens(logits, kSamplings, 50);
}

}  // namespace
}  // namespace llamarada::test
