// -m bench: times the requests that generation makes, on arbitrary prompts and with no end token.
#include <algorithm>
#include <utility>

#include "models/checks.h"
#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/modes.h"
#include "src/cli/report.h"
#include "src/cli/session.h"

namespace llamarada::cli {
namespace {

constexpr int kDefaultNewTokens = 256, kWarmUpTokens = 16;

struct Case {
  int n_prompt = 0, n_new = 0, batch = 0;
  std::optional<int> n_guesses = 0;  // as in Request

  // Steps have fewer guesses as a limit comes near, so it is put this far beyond the tokens timed.
  int n_spare() const { return n_guesses == 0 ? 0 : 3 * kMaxCheckedRows; }
};

std::vector<Case> cases_of(const Flags& flags) {
  std::vector<std::optional<int>> guesses = flags.guesses;
  if (guesses.empty())
    guesses = {flags.engine.source.draft.empty() ? std::optional(0) : std::nullopt};
  std::vector<Case> cases;
  for (const int n_prompt : flags.prompt_tokens) {
    for (const int batch : flags.batch) {
      for (const std::optional<int> n_guesses : guesses) {
        if (n_guesses > max_guesses(batch)) {
          fail("a step of {} sequences has room for {} guesses each; lower --guesses or --batch",
               batch, max_guesses(batch));
        }
        cases.push_back({n_prompt, flags.max_tokens.value_or(kDefaultNewTokens), batch, n_guesses});
      }
    }
  }
  return cases;
}

struct Run : Speed {
  double bytes_to_device = 0, bytes_to_host = 0;  // for each decoded token
  uint64_t digest = 0;                            // of every token sampled
};

Run run_case(Engine& engine, const Sampling& sampling, const Case& shape) {
  std::vector<uint64_t> digests(shape.batch);
  int n_sampled = 0;
  BusTraffic at_first_token;
  std::vector<Request> batch;
  for (int i = 0; i < shape.batch; ++i) {
    Request request{.prompt = arbitrary_tokens(engine, shape.n_prompt, i),
                    .sampling = sampling,
                    .max_tokens = shape.n_new + shape.n_spare(),
                    .reuse = Reuse::kNothing,
                    .n_guesses = shape.n_guesses};
    request.sampling.choice = i;
    request.on_token = [&, i, n_left = shape.n_new](Token token) mutable {
      digests[i] = mix_bits(digests[i] + token + 1);
      if (++n_sampled == shape.batch) at_first_token = engine.bus_traffic();
      return --n_left > 0;
    };
    batch.push_back(std::move(request));
  }

  Run run{engine.speed(engine.run(std::move(batch)))};
  const BusTraffic at_end = engine.bus_traffic();
  const double n_decoded = std::max(n_sampled - shape.batch, 1);
  run.bytes_to_device =
      static_cast<double>(at_end.to_device - at_first_token.to_device) / n_decoded;
  run.bytes_to_host = static_cast<double>(at_end.to_host - at_first_token.to_host) / n_decoded;
  for (const uint64_t digest : digests) run.digest = mix_bits(run.digest + digest);
  return run;
}

double median(const std::vector<Run>& runs, double Run::* figure) {
  std::vector<double> values;
  values.reserve(runs.size());
  for (const Run& run : runs) values.push_back(run.*figure);
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Room for the largest case and no more, so that no sequence ever waits or pauses.
EngineOptions options_for(const Flags& flags, const std::vector<Case>& cases) {
  EngineOptions options = flags.engine;
  options.with_text = false;
  BackendOptions& backend = options.backend;
  int64_t n_positions = 0;
  for (const Case& shape : cases) {
    n_positions =
        std::max(n_positions, int64_t{shape.n_prompt} + shape.n_new + shape.n_spare() - 1);
  }
  if (n_positions > (backend.context > 0 ? backend.context : 1 << 30)) {
    fail(
        "the longest case needs {} positions, more than --context; lower --prompt-tokens or "
        "--max-tokens",
        n_positions);
  }
  if (backend.context == 0) backend.context = static_cast<int>(n_positions);
  backend.n_slots = std::ranges::max(flags.batch);
  backend.n_pages = backend.n_slots * ceil_div(backend.context, kPageSize);
  return options;
}

}  // namespace

int bench(const Flags& flags) {
  const std::vector<Case> cases = cases_of(flags);
  Engine& engine = open_engine(options_for(flags, cases));
  Sampling sampling = kDefaultSampling;
  sampling.seed = 1;
  sampling = flags.sampling_over(sampling);

  std::optional<double> cold_start_s, read_limit;
  bool all_repeat = true;
  for (const Case& shape : cases) {
    Case brief = shape;
    brief.n_new = std::min(shape.n_new, kWarmUpTokens);
    const Run warm_up = run_case(engine, sampling, brief);
    if (!cold_start_s) {
      cold_start_s = engine.load_seconds() + warm_up.first_token_s;
      read_limit = engine.measure_read_limit();
    } else if (!flags.json) {
      print("\n");
    }
    std::vector<Run> runs;
    for (int i = 0; i < flags.repeats; ++i) {
      show_progress("timing", i, flags.repeats);
      runs.push_back(run_case(engine, sampling, shape));
    }
    const bool repeats = std::ranges::count(runs, runs[0].digest, &Run::digest) == flags.repeats;
    all_repeat = all_repeat && repeats;

    Report()
        .text("device", engine.info().device)
        .number("prompt_tokens", shape.n_prompt)
        .number("max_tokens", shape.n_new)
        .number("batch", shape.batch)
        .text("guesses", shape.n_guesses ? std::to_string(*shape.n_guesses) : "auto")
        .number("prefill_tok_s", median(runs, &Run::prefill_tok_s))
        .number("decode_tok_s", median(runs, &Run::decode_tok_s))
        .number("step_s", median(runs, &Run::step_s))
        .number("tokens_per_step", median(runs, &Run::tokens_per_step))
        .number("bandwidth_gb_s", median(runs, &Run::bandwidth_gb_s))
        .number("read_limit_gb_s", *read_limit / 1e9)
        .number("first_token_s", median(runs, &Run::first_token_s))
        .number("load_s", engine.load_seconds())
        .number("cold_start_s", *cold_start_s)
        .number("weight_bytes", engine.info().weight_bytes)
        .number("bytes_to_device_per_token", median(runs, &Run::bytes_to_device))
        .number("bytes_to_host_per_token", median(runs, &Run::bytes_to_host))
        .text("digest", formatted("{:016x}", runs[0].digest))
        .flag("repeatable", repeats)
        .print(flags.json);
  }
  if (!all_repeat) fail("one seed gave different tokens in two runs; report this with the model");
  return 0;
}

}  // namespace llamarada::cli
