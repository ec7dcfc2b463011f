// The GPU draws and guesses the very tokens that the CPU does.
#include "kernels/cuda/sample.h"

#include <cmath>

#include "kernels/cpu/lookup.h"
#include "kernels/cpu/sample.h"
#include "tests/cuda/gpu_test.h"

namespace llamarada::test {
namespace {

class GpuSampler : public GpuTest {
 protected:
  using Tokens = std::vector<Token>;

  // `histories` is [rows.size(), any length].
  cuda::Sequences sequences_of(const std::vector<Row>& rows, int width, const Tokens& histories) {
    const int count = static_cast<int>(rows.size());
    Row* next = to_device(rows);
    return {.count = count,
            .width = width,
            .next = next,
            .rows = width > 1 ? to_device(std::vector<Row>(count * width)) : next,
            .histories = to_device(histories),
            .history_size = static_cast<int>(histories.size()) / count,
            .sampled = to_device(Tokens(count * cuda::Sequences::kUncollected))};
  }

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
    const cuda::Sequences sequences = sequences_of(rows, 1, Tokens(n_rows * (n_steps + 1)));
    const cuda::Sampler sampler{
        .logits = floats(repeated, n_tokens),
        .n_tokens = n_tokens,
        .n_ids = n_tokens,
        .sequences = sequences,
        .slots = to_device(slots),
        .scratch =
            to_device(std::vector<std::byte>(n_rows * cuda::sampler_scratch_bytes(n_tokens)))};
    for (int position = 0; position < n_steps; ++position) {
      cuda::sample(gpu, sampler);
      rows = to_host(sequences.next, n_rows);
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

TEST_F(GpuSampler, LookupGuessesAsTheCpuDoes) {
  constexpr int kLength = 5000, kWidth = 4;
  Tokens histories;
  for (const float value : random_floats(2 * kLength, 5, 1.5F)) {
    histories.push_back(static_cast<Token>(std::abs(value)));
  }
  for (const int position : {0, 1, 2, 31, 1024, 1025, kLength - 1}) {
    std::vector<Row> rows;
    for (const int slot : {1, 0})
      rows.push_back({slot, position, histories[slot * kLength + position], 0});
    const cuda::Sequences sequences = sequences_of(rows, kWidth, histories);
    look_up(gpu, sequences);
    const std::vector<Row> filled = to_host(sequences.rows, 2 * kWidth);
    for (int i = 0; i < 2 * kWidth; ++i) {
      const Row& next = rows[i / kWidth];
      const std::span history(&histories[next.slot * kLength], position + 1);
      const int guess = i % kWidth - 1;
      EXPECT_EQ(filled[i].slot, next.slot);
      EXPECT_EQ(filled[i].position, position + 1 + guess);
      EXPECT_EQ(filled[i].token,
                guess < 0 ? next.token
                          : guess_from(history.data(), position, cpu::best_match(history), guess));
    }
  }
}

}  // namespace
}  // namespace llamarada::test
