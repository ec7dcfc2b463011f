// The scheduler and the public API on the CPU back end, with real arithmetic.
#include <cmath>

#include "llamarada/engine.h"
#include "src/base/error.h"
#include "src/engine/speed.h"
#include "tests/engine/harness.h"
#include "tests/support/close.h"
#include "tests/support/data.h"

namespace llamarada::test {
namespace {

constexpr Shape kTiny = {
    .dim = 32, .hidden_dim = 64, .n_heads = 2, .n_kv_heads = 1, .head_dim = 16};

struct CpuDevice {
  OwnedModel model;
  std::unique_ptr<Backend> backend;
};

struct CpuHarness : CpuDevice, Harness {
  explicit CpuHarness(int n_pages = 32, const Config& config = make_config(kTiny))
      : CpuDevice(open(n_pages, config)), Harness(*backend, config) {}

  static CpuDevice open(int n_pages, const Config& config) {
    CpuDevice device{random_model(config), nullptr};
    BackendOptions options;
    options.n_slots = 4;
    options.n_pages = n_pages;
    options.n_threads = 1;
    device.backend = make_cpu_backend(device.model, options);
    return device;
  }

  // Those that gave the request's last token.
  std::vector<float> last_logits(Request request) {
    std::vector<float> last;
    request.on_logits = [&](int, std::span<const float> row) {
      last.assign(row.begin(), row.end());
    };
    run(std::move(request));
    return last;
  }
};

Request seeded(int n_prompt, int variant, int n_new) {
  return {.prompt = prompt_of(n_prompt, variant),
          .sampling = {.top_p = 0.9F,
                       .repetition_penalty = 1.3F,
                       .frequency_penalty = 0.5F,
                       .seed = 42},
          .max_tokens = n_new};
}

TEST(Cpu, ASeededTextIsTheSameAloneCachedBatchedAndPaused) {
  CpuHarness alone;
  const std::vector<Token> expected = alone.run(seeded(70, 1, 150)).reply;
  ASSERT_EQ(expected.size(), 150);
  const Record& cached = alone.run(seeded(70, 1, 150));
  EXPECT_EQ(cached.outcome->n_cached, 69);
  EXPECT_EQ(cached.reply, expected);

  CpuHarness crowded(6);
  crowded.submit(seeded(10, 2, 200));
  crowded.submit(seeded(30, 3, 100));
  EXPECT_EQ(crowded.run(seeded(70, 1, 150)).reply, expected);
  EXPECT_GT(crowded.scheduler.load().n_pauses, 0);
}

TEST(Cpu, ASharedPrefixAgreesWithAColdRun) {
  const Request request{.prompt = joined(prompt_of(100), prompt_of(40, 2)), .max_tokens = 1};
  CpuHarness warm;
  warm.run(seeded(150, 1, 5));
  EXPECT_TRUE(is_close(warm.last_logits(request), CpuHarness().last_logits(request), 1e-5));
  EXPECT_GE(warm.records.back().outcome->n_cached, 100);
}

TEST(Cpu, ATextThatCrossesIntoLongRopeAgreesWithAPromptThatStartsThere) {
  Shape shape = kTiny;
  shape.long_rope = true;
  Config config = make_config(shape);
  config.long_rope_after = 80;
  CpuHarness crossing(32, config);
  const std::vector<float> logits = crossing.last_logits(seeded(70, 1, 20));
  std::vector<Token> text = joined(crossing.records[0].prompt, crossing.records[0].reply);
  text.pop_back();
  EXPECT_TRUE(is_close(
      logits, CpuHarness(32, config).last_logits({.prompt = text, .max_tokens = 1}), 1e-5));
}

TEST(Cpu, ABiasSteersTheSampleButNotItsLogprob) {
  CpuHarness h;
  Request request{.prompt = prompt_of(5), .biases = {{123, 100}}, .max_tokens = 1};
  const std::vector<float> logits = h.last_logits(request);
  double total = 0;
  for (const float logit : logits) total += std::exp(double{logit});
  std::vector<float> sorted = logits;
  std::ranges::sort(sorted, std::greater());

  int n_reports = 0;
  report_logprobs(request, {kTiny.vocab_size, 3},
                  [&](Logprob sampled, std::span<const Logprob> top) {
                    ++n_reports;
                    EXPECT_NEAR(sampled.logprob, logits[123] - std::log(total), 1e-6);
                    ASSERT_EQ(top.size(), 3);
                    for (int i = 0; i < 3; ++i) {
                      EXPECT_EQ(logits[top[i].token], sorted[i]);
                      EXPECT_NEAR(top[i].logprob, sorted[i] - std::log(total), 1e-6);
                    }
                  });
  EXPECT_EQ(h.run(request).reply, std::vector<Token>{123});
  EXPECT_EQ(n_reports, 1);
}

TEST(Speed, CountsWeightsOnceAStepAndTheKeysThatEachLayerSees) {
  Config config;
  config.layers = {{.window = 12}, {}};
  const BackendInfo info{
      .device = "", .weight_bytes = 1000, .page_bytes = int64_t{kPageSize} * 2 * 10};
  const auto at = [](int second) { return Clock::time_point(std::chrono::seconds(second)); };
  const Outcome outcome{.error = nullptr,
                        .n_prompt = 10,
                        .n_cached = 4,
                        .n_generated = 4,
                        .n_steps = 4,
                        .submitted = at(1),
                        .first_token = at(3),
                        .last_token = at(7)};
  const Speed speed = speed_of(std::vector(2, outcome), config, info);
  EXPECT_DOUBLE_EQ(speed.first_token_s, 2);
  EXPECT_DOUBLE_EQ(speed.prefill_tok_s, 2 * 6 / 2.);
  EXPECT_DOUBLE_EQ(speed.decode_tok_s, 2 * 3 / 4.);
  EXPECT_DOUBLE_EQ(speed.bandwidth_gb_s, (3 * 1000 + 2 * 10 * (11 + 12 + 12 + 11 + 12 + 13)) / 4e9);
}

TEST(Engine, StreamsTextHoldsBackAStopStringAndOutlivesAFailure) {
  REQUIRE_TEST_DATA();
  Engine engine(
      {.source = {data_file("stories260K/stories260K.bin"), data_file("stories260K/tok512.bin")},
       .device = Device::kCpu});
  std::string text;
  const auto reply = [&](const std::string& stop,
                         const std::function<void(std::string_view)>& show) {
    text.clear();
    Request request = engine.new_request(engine.tokenize("Once upon a time"));
    request.sampling.temperature = 0;
    request.max_tokens = 5;
    stream_text(request, engine.tokenizer(), {{stop}, false, show});
    return engine.run(std::move(request)).finish;
  };
  const auto keep = [&](std::string_view piece) { text += piece; };

  EXPECT_THROW(reply("none", [](std::string_view) { fail("full"); }), Error);
  EXPECT_EQ(reply("re wa", keep), Finish::kStopped);
  EXPECT_EQ(text, ", the");
  EXPECT_EQ(reply("little boy", keep), Finish::kTokenLimit);
  EXPECT_EQ(text, ", there was a little");
}

}  // namespace
}  // namespace llamarada::test
