// What any back end promises of prefill, decode steps and the paged cache.
#include <gmock/gmock.h>

#include "kernels/cpu/convert.h"
#include "src/base/error.h"
#include "tests/cpu/device.h"
#include "tests/support/close.h"

namespace llamarada::test {
namespace {

using enum WeightType;
using testing::HasSubstr;
using testing::ThrowsMessage;

class AnyBackend : public DeviceTest {
 protected:
  // The CPU sums in one order, however its work is cut up.
  static double reordering(const Driver& driver) {
    return GetParam() == "cpu" ? 0 : rounding(driver);
  }
};
INSTANTIATE_FOR_DEVICES(AnyBackend);

struct Variant {
  std::string name;
  OwnedModel model;
  KvType kv = KvType::kNative;
};

OwnedModel awkward_model() {
  return random_model(
      make_config({.dim = 72, .hidden_dim = 172, .n_heads = 9, .n_kv_heads = 3, .head_dim = 8}));
}

// Between them, every feature and every weight type.
std::vector<Variant> variants() {
  Config featured = make_config({.head_dim = 96, .window = 70, .n_rope_pairs = 36});
  featured.rope_pairing = RopePairing::kHalves;
  featured.activation = Activation::kGeluTanh;
  featured.embedding_scale = 16;
  const ModelRecipe everything{
      .types = {kBF16}, .qkv_bias = true, .qk_norm = true, .post_norms = true, .tied_head = true};
  const ModelRecipe mixed{.types = {std::begin(kAllWeightTypes), std::end(kAllWeightTypes)}};
  return {{"awkward", awkward_model()},
          {"featured", random_model(featured, everything)},
          {"mixed", random_model(make_config(), mixed)},
          {"q8 cache", random_model(make_config(), {.types = {kQ8_0}}), KvType::kQ8}};
}

const Tokens kPrompt = random_tokens(150, Shape{}.vocab_size, 7);

std::span<const Token> prompt(int first, int count) {
  return std::span(kPrompt).subspan(first, count);
}

Row prompt_row(int slot, int position) { return {slot, position, kPrompt.at(position), 0}; }

void fill_page(const Driver& driver, int page, std::byte value) {
  driver->write_page(page, std::vector(driver->info().page_bytes, value));
}

TEST_P(AnyBackend, ChunkedPrefillEqualsWholePrefill) {
  for (const auto& [name, model, kv] : variants()) {
    const Driver driver = load(model, {.n_slots = 2, .kv = kv});
    Floats chunked;
    for (int position = 0; const int count : {1, 7, 56, 65, 2, 19}) {
      const Floats logits = driver.prefill(1, position, prompt(position, count), count);
      chunked.insert(chunked.end(), logits.begin(), logits.end());
      position += count;
    }
    EXPECT_TRUE(is_close(chunked, driver.prefill(0, 0, kPrompt, 150), reordering(driver))) << name;
  }
}

TEST_P(AnyBackend, DecodeEqualsPrefill) {
  for (const auto& [name, model, kv] : variants()) {
    const Driver driver = load(model, {.n_slots = 2, .kv = kv});
    driver.prefill(1, 0, prompt(0, 60));
    Floats decoded;
    for (int position = 60; position < 150; ++position) {
      const Floats logits = driver.decode_logits(prompt_row(1, position));
      decoded.insert(decoded.end(), logits.begin(), logits.end());
    }
    EXPECT_TRUE(is_close(decoded, driver.prefill(0, 0, kPrompt, 90), reordering(driver))) << name;
  }
}

TEST_P(AnyBackend, AgreesWithTheCpuOnOneThread) {
  for (const auto& [name, model, kv] : variants()) {
    const Driver driver = load(model, {.n_threads = 3, .kv = kv});
    const Driver reference(make_cpu_backend(model, {.n_threads = 1, .kv = kv}),
                           model.config.vocab_size);
    EXPECT_TRUE(is_close(driver.prefill(0, 0, kPrompt, 20), reference.prefill(0, 0, kPrompt, 20),
                         reordering(driver)))
        << name;
  }
}

TEST_P(AnyBackend, ARowsBitsDoNotDependOnItsBatch) {
  for (const auto& [name, model, kv] : variants()) {
    const Driver driver = load(model, {.context = 192, .n_slots = kMaxDecodeRows, .kv = kv});
    driver.prefill(0, 0, prompt(0, 140));
    driver.prefill(1, 0, prompt(5, 9));
    const Floats alone = driver.decode_logits(prompt_row(0, 140));
    for (const int n_rows : {2, 7, 9, 33, kMaxDecodeRows}) {
      std::vector<Row> rows;
      for (int slot = n_rows - 1; slot > 0; --slot) {
        rows.push_back({slot, slot == 1 ? 9 : 0, slot, 0});
      }
      const int place = n_rows * 2 / 3;
      rows.insert(rows.begin() + place, prompt_row(0, 140));
      driver.decode(rows);
      EXPECT_TRUE(is_identical(driver.logits(place), alone)) << name << " among " << n_rows;
    }
  }
}

TEST_P(AnyBackend, RowsMoveOnByThemselves) {
  const OwnedModel model = awkward_model();
  const Driver driver = load(model);
  driver->set_sampling(0, {.seed = 3}, {}, {}, {});
  const Tokens unattended = driver.decode({prompt_row(0, 0)}, 70)[0];
  Token token = kPrompt[0];
  for (int position = 0; position < 70; ++position) {
    token = driver.decode({{0, position, token, 0}})[0][0];
    ASSERT_EQ(token, unattended[position]) << position;
  }
}

TEST_P(AnyBackend, PrefillLeavesTheDecodeRowsAlone) {
  const OwnedModel model = awkward_model();
  const Driver driver = load(model, {.n_slots = 2});
  driver.decode({prompt_row(0, 0)}, 2);
  const Floats undisturbed = driver.logits(0);

  driver.decode({prompt_row(0, 0)});
  driver.prefill(1, 0, prompt(0, 3), 1);
  driver.prefill(1, 3, prompt(3, 100));
  driver->launch(0);
  driver->collect();
  EXPECT_TRUE(is_identical(driver.logits(0), undisturbed));
}

TEST_P(AnyBackend, NeitherPageOrderNorNanInUnusedSlotsMatters) {
  for (const auto& [name, model, kv] : variants()) {
    const Driver driver = load(model, {.kv = kv});
    const auto run = [&](const std::vector<int32_t>& pages, std::byte filling) {
      for (int page = 0; page < driver->info().n_pages; ++page) fill_page(driver, page, filling);
      driver->map_pages(0, 0, pages);
      Floats logits = driver.prefill(0, 0, prompt(0, 131), 4);
      const Floats decoded = driver.decode_logits(prompt_row(0, 131));
      logits.insert(logits.end(), decoded.begin(), decoded.end());
      return logits;
    };
    EXPECT_TRUE(is_identical(run({7, 2, 5}, std::byte{0xff}), run({0, 1, 2}, std::byte{0})))
        << name;
  }
}

TEST_P(AnyBackend, SharedCopiedAndSwappedPagesKeepTheirBits) {
  for (const auto& [name, model, kv] : variants()) {
    const Driver driver = load(model, {.n_slots = 2, .kv = kv});
    driver.prefill(0, 0, prompt(0, 140));
    driver->copy_page(2, 9);
    std::vector<std::byte> swapped(driver->info().page_bytes);
    driver->read_page(1, swapped);
    const Floats original = driver.decode_logits(prompt_row(0, 140));

    fill_page(driver, 1, std::byte{0xff});
    fill_page(driver, 2, std::byte{0xff});
    driver->write_page(12, swapped);
    driver->map_pages(1, 0, std::vector{0});
    driver->map_pages(1, 1, std::vector{12, 9});
    EXPECT_TRUE(is_identical(driver.decode_logits(prompt_row(1, 140)), original)) << name;
  }
}

TEST_P(AnyBackend, AWindowHoldsExactlyItsPositions) {
  const OwnedModel model = random_model(make_config({.n_layers = 1, .window = 70}));
  const Driver driver = load(model);
  const auto after_changing = [&](int position) {
    Tokens tokens = kPrompt;
    tokens[position] = (tokens[position] + 1) % model.config.vocab_size;
    Floats logits = driver.prefill(0, 0, tokens, 1);
    EXPECT_TRUE(is_close(driver.decode_logits(prompt_row(0, 149)), logits, rounding(driver)));
    return logits;
  };
  const Floats original = driver.prefill(0, 0, kPrompt, 1);
  EXPECT_TRUE(is_identical(after_changing(79), original));
  EXPECT_GT(relative_error(after_changing(80), original), 1e-2);
}

TEST_P(AnyBackend, LongRopeTurnsByTheLongFrequencies) {
  const OwnedModel model = random_model(make_config({.long_rope = true}));
  OwnedModel always_long = model;
  always_long.config.ropes[0].frequencies = model.config.ropes[0].long_frequencies;
  const Driver driver = load(model);
  const Floats expected = load(always_long).prefill(0, 0, kPrompt, 1);
  EXPECT_GT(relative_error(driver.prefill(0, 0, kPrompt, 1), expected), 0.1);
  EXPECT_TRUE(is_identical(driver.prefill(0, 0, kPrompt, 1, true), expected));
  EXPECT_TRUE(is_close(driver.decode_logits({0, 149, kPrompt[149], 1}), expected, 1e-4));
}

TEST_P(AnyBackend, AnEightBitCacheIsSmallerAndClose) {
  const OwnedModel model = random_model(make_config(), {.types = {kBF16}});
  const Driver native = load(model), q8 = load(model, {.kv = KvType::kQ8});
  EXPECT_LT(q8->info().page_bytes, native->info().page_bytes * 6 / 10);
  EXPECT_TRUE(is_close(q8.prefill(0, 0, kPrompt, 20), native.prefill(0, 0, kPrompt, 20), 3e-2));
}

TEST_P(AnyBackend, ValuesBeyondFloat16StayFinite) {
  Config config = make_config();
  config.embedding_scale = 1e7F;
  OwnedModel model = random_model(config, {.types = {kQ4_K, kBF16, kQ8_0}});
  for (auto& layer : model.weights.layers) {
    for (float& weight : layer.ffn_norm) weight *= 1000;  // hidden values near 1e6
  }
  const Driver driver = load(model);
  const Driver reference(make_cpu_backend(model, {}), config.vocab_size);
  const Floats expected = reference.prefill(0, 0, kPrompt, 1);
  EXPECT_TRUE(is_close(driver.prefill(0, 0, kPrompt, 1), expected, rounding(driver)));
  EXPECT_TRUE(is_close(driver.decode_logits(prompt_row(0, 149)), expected, rounding(driver)));
}

TEST_P(AnyBackend, ConvertsWeightsAsItLoadsThem) {
  for (const WeightType type : {kBF16, kQ8_0, kQ4_K}) {
    OwnedModel asked = random_model(make_config()), converted = asked;
    MatrixPart& part = asked.weights.layers[1].wqkv[2];
    part.run_as = type;
    const OwnedTensor tensor = random_tensor(type, part.stored.rows, part.stored.cols, 1);
    cpu::convert_rows(part.stored, 0, tensor.rows, type, tensor.writable());
    converted.weights.layers[1].wqkv[2] = {tensor, type};
    EXPECT_TRUE(is_identical(load(asked).prefill(0, 0, prompt(0, 9), 9),
                             load(converted).prefill(0, 0, prompt(0, 9), 9)))
        << name_of(type);
  }
}

TEST_P(AnyBackend, RefusesCallsOutsideItsLimits) {
  const OwnedModel model = awkward_model();
  const Driver driver = load(model, {.context = 100});
  const auto refusal = [](const char* cause) { return ThrowsMessage<Error>(HasSubstr(cause)); };
  EXPECT_THAT([&] { driver.prefill(0, 95, prompt(0, 6)); }, refusal("position"));
  EXPECT_THAT([&] { driver.prefill(1, 0, prompt(0, 6)); }, refusal("slot"));
  EXPECT_THAT([&] { driver.prefill(0, 0, Tokens{301}); }, refusal("token"));
  EXPECT_THAT([&] { driver.prefill(0, 0, prompt(0, 2), 3); }, refusal("logits"));
  EXPECT_THAT([&] { driver.decode({{0, 100, 1, 0}}); }, refusal("position"));
  EXPECT_THAT([&] { driver.decode({{0, 0, -1, 0}}); }, refusal("token"));
  EXPECT_THAT([&] { driver.decode({{0, 0, 1, 1}}); }, refusal("long RoPE"));
  EXPECT_THAT([&] { driver->map_pages(0, 1, std::vector{0, 1}); }, refusal("pages to map"));
  EXPECT_THAT([&] { driver->copy_page(0, 2); }, refusal("page"));
  EXPECT_THAT([&] { driver->set_sampling(0, {.temperature = NAN}, {}, {}, {}); },
              refusal("temperature"));
  EXPECT_THAT([&] { load(model, {.context = 513}); }, refusal("more than the model's 512"));
  EXPECT_EQ(driver.decode({{0, 0, 1, 0}})[0].size(), 1);
}

TEST_P(AnyBackend, RefusesAContextThatDoesNotFit) {
  const OwnedModel model = random_model(make_config({.n_layers = 8, .max_context = 2'000'000'000}));
  EXPECT_THAT([&] { load(model, {.context = 2'000'000'000}); },
              ThrowsMessage<Error>(testing::ContainsRegex("needs [0-9]+ bytes.* [0-9]+ bytes")));
}

}  // namespace
}  // namespace llamarada::test
