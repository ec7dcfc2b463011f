// What the modes that run a model have in common.
#pragma once

#include <string>
#include <vector>

#include "llamarada/engine.h"
#include "src/cli/flags.h"
#include "src/engine/source.h"

namespace llamarada::cli {

// Also says what runs where. The engine is never destroyed: the system frees a model's memory
// in one go at exit.
Engine& open_engine(const EngineOptions& options);

void note_omissions(const Tokenizer& tokenizer, std::string_view text);

std::vector<Token> prompt_tokens(const Flags& flags, const Tokenizer& tokenizer, size_t context);

// A prompt for when there is no tokenizer; the same for the same `variant`.
std::vector<Token> arbitrary_tokens(const Engine& engine, int count, int variant);

// The model's defaults under the flags, and a line on stderr that lets the run be repeated.
Sampling announce_sampling(const Flags& flags, const Engine& engine);

// A request within the flags' limits, checked against the model.
Request reply_request(const Flags& flags, const Engine& engine, std::vector<Token> prompt);

struct Reply {
  std::string text;
  Outcome outcome;
};

// Prints the text that the reply continues, the reply until it ends or Ctrl-C is pressed, and a
// newline. Then tells stderr the speed and any limit that was reached.
Reply print_reply(const Flags& flags, Engine& engine, Request request, std::string_view continued);

}  // namespace llamarada::cli
