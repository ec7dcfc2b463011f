// -m compare: the CPU continues the prompt, and the device is fed the same tokens, one decode step
// each, so that every row of logits has a twin.
#include <algorithm>
#include <cmath>
#include <utility>

#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/modes.h"
#include "src/cli/report.h"
#include "src/cli/session.h"

namespace llamarada::cli {
namespace {

// On the relative error: the largest difference over the largest logit. For scale, transformers'
// own bfloat16 run of SmolLM2-135M is 0.03 from its float32 run, on 96 tokens of WikiText.
constexpr double kFloat32Tolerance = 1e-4, kNarrowTolerance = 5e-2;

// A model without a tokenizer can be compared too, on a prompt of arbitrary ids.
constexpr int kArbitraryPromptTokens = 24;

// Logits are finite here, or their request would have failed.
struct Difference {
  int n_rows = 0, n_same_top = 0;
  double max_gap = 0, max_logit = 0, max_kl = 0, sum_kl = 0;

  double relative_error() const { return max_gap == 0 ? 0 : max_gap / max_logit; }

  void add(std::span<const float> reference, std::span<const float> tested) {
    const double reference_total = log_sum_exp(reference), tested_total = log_sum_exp(tested);
    double kl = 0;
    for (size_t i = 0; i < reference.size(); ++i) {
      const double expected = reference[i], gap = tested[i] - expected;
      max_gap = std::max(max_gap, std::abs(gap));
      max_logit = std::max(max_logit, std::abs(expected));
      kl += std::exp(expected - reference_total) * (tested_total - reference_total - gap);
    }
    max_kl = std::max(max_kl, kl);
    sum_kl += kl;
    ++n_rows;
    n_same_top += std::ranges::max_element(reference) - reference.begin() ==
                  std::ranges::max_element(tested) - tested.begin();
  }
};

Speed timed(Engine& engine, Request request) {
  const Outcome outcome = engine.run(std::move(request));
  return engine.speed(std::span(&outcome, 1));
}

}  // namespace

int compare(const Flags& flags) {
  // `--device cpu` is for what an option such as --kv costs there.
  EngineOptions options = flags.engine;
  if (options.device == Device::kAuto) options.device = Device::kCuda;
  options.with_text = flags.prompt.has_value();
  Engine& tested = open_engine(options);

  Request request{
      .prompt =
          options.with_text
              ? prompt_tokens(flags, tested.tokenizer(), tested.context())
              : arbitrary_tokens(tested, std::min(kArbitraryPromptTokens, tested.context()), 0),
      .sampling = announce_sampling(flags, tested),
      .max_tokens = flags.max_tokens.value_or(64),
      .reuse = Reuse::kNothing,
      .n_guesses = 0};
  tested.run(request);  // warms it up
  const Speed speed = timed(tested, request);

  options.device = Device::kCpu;
  options.backend.kv = KvType::kNative;
  options.backend.context = static_cast<int>(
      std::min<int64_t>(tested.context(), std::ssize(request.prompt) + request.max_tokens));
  Engine& reference = open_engine(options);
  Request forced = request;
  std::vector<std::vector<float>> expected;
  std::vector<Token> continuation;
  request.on_logits = [&](int, std::span<const float> logits) {
    expected.emplace_back(logits.begin(), logits.end());
  };
  request.on_token = [&](Token token) {
    continuation.push_back(token);
    return true;
  };
  const Speed reference_speed = timed(reference, request);

  // Each request finds all but its last token in the cache, and runs that as a decode row.
  Difference difference;
  forced.max_tokens = 1;
  forced.reuse = Reuse::kAnyPrefix;
  forced.on_logits = [&](int, std::span<const float> logits) {
    difference.add(expected[difference.n_rows], logits);
  };
  for (const Token token : continuation) {
    tested.run(forced);
    forced.prompt.push_back(token);
  }

  const double tolerance = tested.info().float32 ? kFloat32Tolerance : kNarrowTolerance;
  const double n_rows = difference.n_rows;
  Report()
      .text("device", tested.info().device)
      .text("reference", reference.info().device)
      .number("prompt_tokens", request.prompt.size())
      .number("positions", n_rows)
      .number("relative_logit_error", difference.relative_error())
      .number("absolute_logit_error", difference.max_gap)
      .number("max_kl_divergence", difference.max_kl)
      .number("mean_kl_divergence", difference.sum_kl / n_rows)
      .number("top1_agreement", difference.n_same_top / n_rows)
      .number("decode_tok_s", speed.decode_tok_s)
      .number("reference_decode_tok_s", reference_speed.decode_tok_s)
      .number("speed_up", speed.decode_tok_s / reference_speed.decode_tok_s)
      .number("tolerance", tolerance)
      .print(flags.json);
  if (!(difference.relative_error() <= tolerance)) {
    fail("the logits differ by {:.3g}, past the tolerance of {}; {}", difference.relative_error(),
         tolerance,
         flags.engine.backend.kv == KvType::kQ8 ? "run this model without --kv q8"
                                                : "use --device cpu, and report the model");
  }
  return 0;
}

}  // namespace llamarada::cli
