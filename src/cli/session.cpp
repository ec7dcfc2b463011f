#include "src/cli/session.h"

#include <algorithm>
#include <list>
#include <utility>

#include "kernels/sampling.h"
#include "src/cli/console.h"
#include "src/cli/interrupt.h"
#include "src/engine/request_checks.h"

namespace llamarada::cli {
namespace {

constexpr int kDefaultMaxTokens = 4096;

// The new tokens that -n allows. It counts positions, and the last position samples a token too.
int allowed_by_n(const Flags& flags, const Engine& engine, int n_prompt) {
  const int n = flags.n_positions.value_or(0);
  return n <= 0 || n > engine.context() ? INT32_MAX : std::max(n - n_prompt + 1, 0);
}

void note_limit(const Flags& flags, const Engine& engine, const Outcome& outcome) {
  if (outcome.finish == Finish::kContextFull) {
    note("stopped: the context of {} positions is full", engine.context());
  } else if (outcome.finish == Finish::kCancelled) {
    note("stopped: interrupted");
  } else if (outcome.finish != Finish::kTokenLimit) {
    return;
  } else if (outcome.n_generated == allowed_by_n(flags, engine, outcome.n_prompt)) {
    note(
        "stopped at the limit of -n {}, which includes the prompt's {} tokens; --max-tokens counts "
        "only new ones",
        *flags.n_positions, outcome.n_prompt);
  } else {
    note("stopped at the limit of {} new tokens; --max-tokens sets it", outcome.n_generated);
  }
}

void note_speed(const Engine& engine, const Outcome& outcome) {
  if (outcome.n_generated == 0) return;
  const Speed speed = engine.speed(std::span(&outcome, 1));
  std::string line = formatted("prefill {} tokens", outcome.n_prompt - outcome.n_cached);
  if (outcome.n_cached > 0) line += formatted(" after {} cached", outcome.n_cached);
  line += formatted(", {:.1f} tok/s; decode {} tokens", speed.prefill_tok_s, outcome.n_generated);
  if (outcome.n_generated > 1) {
    line += formatted(", {:.1f} tok/s, {:.2f} tokens a step, {:.1f} GB/s", speed.decode_tok_s,
                      speed.tokens_per_step, speed.bandwidth_gb_s);
  }
  print_note(line);
}

}  // namespace

Engine& open_engine(const EngineOptions& options) {
  static auto& engines = *new std::list<Engine>;
  Engine& engine = engines.emplace_back(options);
  const int declared = engine.model_context();
  const bool is_cut = options.backend.context == 0 && engine.context() < declared;
  note("{} on {}, context {}{}, loaded in {:.2f} s", engine.family(), engine.info().device,
       engine.context(),
       is_cut ? formatted(" (what {} holds of {})",
                          options.backend.n_pages > 0 ? "the cache" : "memory", declared)
              : "",
       engine.load_seconds());
  return engine;
}

void note_omissions(const Tokenizer& tokenizer, std::string_view text) {
  if (const std::string line = tokenizer.omissions(text); !line.empty()) print_note(line);
}

std::vector<Token> prompt_tokens(const Flags& flags, const Tokenizer& tokenizer, size_t context) {
  const std::string_view text = flags.prompt ? *flags.prompt : std::string_view();
  const bool literal = flags.literal.value_or(tokenizer.vocabulary().literal_prompts);
  std::vector<Token> tokens =
      literal ? tokenizer.encode(text, context) : tokenizer.encode_trusted(text, context);
  note_omissions(tokenizer, text);
  return tokenizer.with_bos(std::move(tokens));
}

std::vector<Token> arbitrary_tokens(const Engine& engine, int count, int variant) {
  std::vector<Token> tokens(count);
  uint64_t counter = static_cast<uint64_t>(variant) << 32;
  for (Token& token : tokens) token = static_cast<Token>(mix_bits(++counter) % engine.n_tokens());
  return tokens;
}

Sampling announce_sampling(const Flags& flags, const Engine& engine) {
  const Sampling sampling = flags.sampling_over(engine.new_request({}).sampling);
  std::string line = formatted("seed {}, temperature {}", sampling.seed, sampling.temperature);
  if (sampling.temperature > 0) {
    if (sampling.top_k > 0) line += formatted(", top-k {}", sampling.top_k);
    if (sampling.has_top_p()) line += formatted(", top-p {}", sampling.top_p);
    if (sampling.min_p > 0) line += formatted(", min-p {}", sampling.min_p);
  }
  if (sampling.repetition_penalty != 1) {
    line += formatted(", repetition penalty {}", sampling.repetition_penalty);
  }
  print_note(line);
  return sampling;
}

Request reply_request(const Flags& flags, const Engine& engine, std::vector<Token> prompt) {
  Request request = engine.new_request(std::move(prompt));
  validate(request, engine.vocab_size(), engine.context());
  if (flags.ignore_eos) request.end_tokens.clear();
  request.max_tokens =
      std::min(flags.max_tokens.value_or(flags.n_positions ? INT32_MAX : kDefaultMaxTokens),
               allowed_by_n(flags, engine, static_cast<int>(request.prompt.size())));
  return request;
}

Reply print_reply(const Flags& flags, Engine& engine, Request request, std::string_view continued) {
  Reply reply;
  const Interrupt interrupt;
  request.cancel = &interrupt.pressed();
  request.on_prefill = [](int done, int total) {
    show_progress("reading the prompt", done, total);
  };
  const auto on_text = [&](std::string_view text) {
    print(text);
    reply.text += text;
  };
  stream_text(request, engine.tokenizer(), {flags.stops, continued.empty(), on_text});
  print(continued);
  reply.outcome = engine.run(std::move(request));
  print("\n");
  note_limit(flags, engine, reply.outcome);
  note_speed(engine, reply.outcome);
  return reply;
}

}  // namespace llamarada::cli
