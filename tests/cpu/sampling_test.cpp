// The sampler of any back end, driven through a model whose logits the test chooses.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "tests/cpu/device.h"

namespace llamarada::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class AnySampler : public DeviceTest {};
INSTANTIATE_FOR_DEVICES(AnySampler);

// Every embedding is all ones and the layer adds nothing, so the head's first column is the logits.
OwnedModel model_with_logits(const Floats& logits) {
  constexpr size_t kDim = 32;
  const int vocab_size = static_cast<int>(logits.size());
  Config config = make_config({.dim = kDim,
                               .hidden_dim = kDim,
                               .n_heads = 1,
                               .n_kv_heads = 1,
                               .head_dim = kDim,
                               .vocab_size = vocab_size,
                               .n_layers = 1,
                               .max_context = 128});
  config.norm_eps = 0;
  OwnedModel model = random_model(config);
  const auto matrix = [&](const Floats& values) {
    model.tensors.push_back(float_tensor(values, std::ssize(values) / int64_t{kDim}, kDim));
    return StoredMatrix{{model.tensors.back(), WeightType::kF32}};
  };
  Floats head(logits.size() * kDim);
  for (size_t token = 0; token < logits.size(); ++token) head[token * kDim] = logits[token];
  model.weights.own_head = matrix(head);
  model.weights.embedding = matrix(Floats(head.size(), 1));
  model.weights.layers[0].wo = model.weights.layers[0].w_down = matrix(Floats(kDim * kDim));
  model.weights.final_norm.assign(kDim, 1);
  return model;
}

Floats logs_of(Floats values) {
  for (float& value : values) value = std::log(value);
  return values;
}

Tokens sample_row(const Driver& driver, int n_steps) {
  return driver.decode({{0, 0, 0, 0}}, n_steps)[0];
}

// Draws at 128 positions with each of 64 seeds. Tokens come in proportion to `weights`, within five
// standard deviations, which for a weight of 0 means never.
void expect_frequencies(const Driver& driver, Sampling sampling, const Floats& weights) {
  constexpr int kSteps = 128, kDraws = kSteps * kMaxDecodeRows;
  std::vector<Row> rows;
  for (int slot = 0; slot < kMaxDecodeRows; ++slot) {
    sampling.seed = slot + 1;
    driver->set_sampling(slot, sampling, {}, {}, {});
    rows.push_back({slot, 0, 0, 0});
  }
  std::vector<int> counts(weights.size());
  for (const Tokens& tokens : driver.decode(rows, kSteps)) {
    for (const Token token : tokens) ++counts.at(token);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t token = 0; token < weights.size(); ++token) {
    const double p = weights[token] / total;
    EXPECT_NEAR(counts[token], p * kDraws, 5 * std::sqrt(kDraws * p * (1 - p))) << token;
  }
}

TEST_P(AnySampler, DrawsWithTheRightFrequencies) {
  const OwnedModel model = model_with_logits(logs_of({10, 40, 3, 25, 15, 7}));
  const Driver driver = load(model, {.n_slots = kMaxDecodeRows});
  const std::pair<Sampling, Floats> cases[] = {
      {{}, {10, 40, 3, 25, 15, 7}},
      {{.top_k = 99, .top_p = 0}, {10, 40, 3, 25, 15, 7}},
      {{.temperature = 0.5F}, {100, 1600, 9, 625, 225, 49}},
      {{.top_k = 3}, {0, 40, 0, 25, 15, 0}},
      {{.top_p = 0.85F}, {10, 40, 0, 25, 15, 0}},
      {{.top_k = 3, .top_p = 0.7F}, {0, 40, 0, 25, 0, 0}},  // 65 of the 80 that top-k kept
      {{.temperature = 0.5F, .top_p = 0.7F}, {0, 1600, 0, 625, 0, 0}},
      {{.min_p = 0.2F}, {10, 40, 0, 25, 15, 0}},
      {{.temperature = 1e-30F}, {0, 1, 0, 0, 0, 0}},
  };
  for (int index = 0; const auto& [sampling, weights] : cases) {
    SCOPED_TRACE(index++);
    expect_frequencies(driver, sampling, weights);
  }
}

TEST_P(AnySampler, ThresholdsKeepTies) {
  const OwnedModel model = model_with_logits({1, 2, 1, -1, 1});
  const Driver driver = load(model, {.n_slots = kMaxDecodeRows});
  expect_frequencies(driver, {.top_k = 2}, {1, std::exp(1.0F), 1, 0, 1});
  expect_frequencies(driver, {.top_p = 0.5F}, {1, std::exp(1.0F), 1, 0, 1});
}

TEST_P(AnySampler, ATinyTopPKeepsTheBestOfFlatLogits) {
  Floats logits(1000, -3);
  logits[617] += 1e-3F;
  const OwnedModel model = model_with_logits(logits);
  const Driver driver = load(model);
  driver->set_sampling(0, {.top_p = 0.00001F}, {}, {}, {});
  EXPECT_THAT(sample_row(driver, 20), Each(617));
}

TEST_P(AnySampler, GreedyTakesTheFirstMaximum) {
  const OwnedModel model = model_with_logits({-5, -2, -3, -2});
  EXPECT_THAT(sample_row(load(model), 3), Each(1));
}

TEST_P(AnySampler, NeverSamplesPadding) {
  Floats logits(151936, 30);
  std::fill_n(logits.begin(), 151665, 0);
  logits[151664] = 25;
  const OwnedModel model = model_with_logits(logits);
  const Driver driver = load(model, {.n_tokens = 151665});
  for (const float temperature : {0.0F, 0.5F}) {
    driver->set_sampling(0, {.temperature = temperature, .top_p = 0.9F}, {{{151700, 9}}}, {}, {});
    EXPECT_THAT(sample_row(driver, 2), Each(151664));
  }
}

TEST_P(AnySampler, PenalisesThePromptAndTheReply) {
  const OwnedModel model = model_with_logits({4, 2.2F, 1.8F, -4, -7.5F});
  const Driver driver = load(model);
  const auto greedy = [&](Sampling sampling, const std::vector<LogitBias>& biases,
                          const Tokens& prompt, const Tokens& reply) {
    sampling.temperature = 0;
    driver->set_sampling(0, sampling, biases, prompt, reply);
    return sample_row(driver, 4);
  };
  // 4 becomes 2, however often it is used, and -4 becomes -8.
  EXPECT_THAT(greedy({.repetition_penalty = 2}, {}, {0, 0}, {}), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(greedy({.repetition_penalty = 2}, {{0, -INFINITY}, {1, -99}, {2, -99}}, {3}, {}),
              ElementsAre(4, 3, 3, 3));
  EXPECT_THAT(greedy({.presence_penalty = 3}, {}, {0}, {1}), ElementsAre(0, 2, 0, 0));
  EXPECT_THAT(greedy({.frequency_penalty = 0.75F}, {}, {0}, {0}), ElementsAre(0, 0, 1, 2));
  EXPECT_THAT(greedy({}, {{3, 8.5F}}, {}, {}), Each(3));
  EXPECT_THAT(greedy({}, {}, {0}, {0}), Each(0));
}

TEST_P(AnySampler, ASeedRepeatsItsTextInAnySlotAndBatch) {
  const OwnedModel model = random_model(make_config(), {.types = {WeightType::kQ8_0}});
  const Driver driver = load(model, {.n_slots = 3});
  const Sampling seeded{.top_p = 0.9F, .seed = 42};
  driver->set_sampling(0, seeded, {}, {}, {});
  const Tokens alone = sample_row(driver, 30);

  driver->set_sampling(0, {.top_p = 0.9F, .seed = 43}, {}, {}, {});
  driver->set_sampling(1, {.top_p = 0.9F, .choice = 1, .seed = 42}, {}, {}, {});
  driver->set_sampling(2, seeded, {}, {}, {});
  const auto together = driver.decode({{0, 0, 0, 0}, {2, 0, 0, 0}, {1, 0, 0, 0}}, 30);
  EXPECT_EQ(together[1], alone);
  EXPECT_NE(together[0], alone);
  EXPECT_NE(together[2], alone);
}

TEST_P(AnySampler, ReportsNonFiniteLogits) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    const OwnedModel model = model_with_logits({1, 2, bad, 3});
    const Driver driver = load(model);
    for (const float temperature : {0.0F, 1.0F}) {
      driver->set_sampling(0, {.temperature = temperature, .top_p = 0.9F}, {}, {}, {});
      EXPECT_THAT(sample_row(driver, 2), Each(kNonFiniteLogits)) << bad << " at " << temperature;
    }
  }
}

TEST_P(AnySampler, ANanWeightFailsOnlyTheRowsThatMeetIt) {
  const OwnedModel model = random_model(make_config());
  reinterpret_cast<float*>(model.tensors[0].writable())[5 * model.config.dim + 3] = NAN;
  const Driver driver = load(model, {.n_slots = 2});
  const Token healthy = driver.decode({{1, 0, 6, 0}})[0][0];
  EXPECT_GE(healthy, 0);
  EXPECT_THAT(driver.decode({{0, 0, 5, 0}, {1, 0, 6, 0}}),
              ElementsAre(ElementsAre(kNonFiniteLogits), ElementsAre(healthy)));
}

}  // namespace
}  // namespace llamarada::test
