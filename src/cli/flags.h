// The command line, parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "llamarada/engine.h"
#include "src/engine/sampling_defaults.h"
#include "src/server/options.h"

namespace llamarada::cli {

enum class Mode : uint8_t {
  kGenerate,
  kChat,
  kServe,
  kTokenize,
  kTemplate,
  kPerplexity,
  kCompare,
  kBench
};

struct Flags {
  Mode mode = Mode::kGenerate;
  EngineOptions engine;

  std::optional<std::string> prompt;  // of -i, or the text of -f
  std::optional<std::string> system_prompt;
  std::optional<bool> literal;  // none: as is usual for the tokenizer's format

  SamplingDefaults sampling;
  float presence_penalty = 0, frequency_penalty = 0;
  uint64_t seed = 0;  // 0: a fresh one

  std::optional<int> n_positions;  // -n
  std::optional<int> max_tokens;
  std::vector<std::string> stops;
  bool ignore_eos = false;

  server::ServerOptions server;
  int n_slots = 0, cache_positions = 0;  // 0: as suits the device

  std::vector<int> prompt_tokens = {128}, batch = {1};
  std::vector<std::optional<int>> guesses;  // as in Request; empty: not given
  int repeats = 3;
  bool json = false;

  // `defaults`, with what the flags say in place of its own.
  Sampling sampling_over(const Sampling& defaults) const;
};

// Nothing once --help or --version has been answered.
std::optional<Flags> parse_flags(int argc, const char* const* argv);

}  // namespace llamarada::cli
