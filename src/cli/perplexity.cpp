// -m perplexity, by llama.cpp's method: the text is cut into windows of --context tokens, each led
// by BOS if the model has one, and only the second half of a window is scored.
#include <cmath>
#include <utility>

#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/modes.h"
#include "src/cli/report.h"
#include "src/cli/session.h"

namespace llamarada::cli {

int perplexity(const Flags& flags) {
  if (!flags.prompt) fail("-m perplexity needs a text; give one with -f");
  EngineOptions options = flags.engine;
  if (options.backend.context == 0) options.backend.context = 512;
  const int window = options.backend.context;
  if (window < 4) fail("--context is {}; perplexity needs 4 or more", window);

  Engine& engine = open_engine(options);
  const Tokenizer& tokenizer = engine.tokenizer();
  note_omissions(tokenizer, *flags.prompt);
  const std::vector<Token> tokens = tokenizer.with_bos(tokenizer.encode(*flags.prompt));
  const std::vector<Token> bos = tokenizer.with_bos({});
  const size_t n_windows = tokens.size() / window;
  if (n_windows == 0) {
    fail("the text has {} tokens and a window needs {}; give more text or a smaller --context",
         tokens.size(), window);
  }

  double n_scored = 0, sum = 0, sum_of_squares = 0;  // of negative log-likelihoods
  for (size_t i = 0; i < n_windows; ++i) {
    show_progress("scoring", i, n_windows);
    const auto text = std::span(tokens).subspan(i * window, window);
    Request request{.prompt = {text.begin(), text.end()},
                    .max_tokens = 0,
                    .reuse = Reuse::kNothing,
                    .logits_from = window / 2};
    if (!bos.empty()) request.prompt.front() = bos.front();
    request.on_logits = [&](int position, std::span<const float> logits) {
      const double surprise = log_sum_exp(logits) - logits[text[position + 1]];
      n_scored += 1;
      sum += surprise;
      sum_of_squares += surprise * surprise;
    };
    engine.run(std::move(request));
  }

  const double mean = sum / n_scored, value = std::exp(mean);
  const double variance = sum_of_squares / n_scored - mean * mean;
  Report()
      .number("perplexity", value)
      .number("standard_error", value * std::sqrt(variance / (n_scored - 1)))
      .number("context", window)
      .number("windows", n_windows)
      .number("scored_tokens", n_scored)
      .number("tokens_after_last_window", tokens.size() % window)
      .print(flags.json);
  return 0;
}

}  // namespace llamarada::cli
