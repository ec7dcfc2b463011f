// -m bench: times the requests that generation makes, on arbitrary prompts and with no end token.
#include <algorithm>
#include <utility>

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
};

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
                    .max_tokens = shape.n_new,
                    .reuse = Reuse::kNothing};
    request.sampling.choice = i;
    request.on_token = [&, i](Token token) {
      digests[i] = mix_bits(digests[i] + token + 1);
      if (++n_sampled == shape.batch) at_first_token = engine.bus_traffic();
      return true;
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
EngineOptions options_for(const Flags& flags, int n_new) {
  EngineOptions options = flags.engine;
  options.with_text = false;
  BackendOptions& backend = options.backend;
  const int64_t n_positions = int64_t{std::ranges::max(flags.prompt_tokens)} + n_new - 1;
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
  const int n_new = flags.max_tokens.value_or(kDefaultNewTokens);
  Engine& engine = open_engine(options_for(flags, n_new));
  Sampling sampling = kDefaultSampling;
  sampling.seed = 1;
  sampling = flags.sampling_over(sampling);

  std::optional<double> cold_start_s, read_limit;
  bool all_repeat = true;
  for (const int n_prompt : flags.prompt_tokens) {
    for (const int batch : flags.batch) {
      const Run warm_up =
          run_case(engine, sampling, {n_prompt, std::min(n_new, kWarmUpTokens), batch});
      if (!cold_start_s) {
        cold_start_s = engine.load_seconds() + warm_up.first_token_s;
        read_limit = engine.measure_read_limit();
      } else if (!flags.json) {
        print("\n");
      }
      std::vector<Run> runs;
      for (int i = 0; i < flags.repeats; ++i) {
        show_progress("timing", i, flags.repeats);
        runs.push_back(run_case(engine, sampling, {n_prompt, n_new, batch}));
      }
      const bool repeats = std::ranges::count(runs, runs[0].digest, &Run::digest) == flags.repeats;
      all_repeat = all_repeat && repeats;

      Report()
          .text("device", engine.info().device)
          .number("prompt_tokens", n_prompt)
          .number("max_tokens", n_new)
          .number("batch", batch)
          .number("prefill_tok_s", median(runs, &Run::prefill_tok_s))
          .number("decode_tok_s", median(runs, &Run::decode_tok_s))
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
  }
  if (!all_repeat) fail("one seed gave different tokens in two runs; report this with the model");
  return 0;
}

}  // namespace llamarada::cli
