// A reply as text.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "llamarada/request.h"

namespace llamarada {

class Tokenizer;  // from Engine::tokenizer

struct TextStream {
  std::vector<std::string> stops = {};  // the reply ends before the first of these, as kStopped
  bool starts_text = true;              // false: the reply continues the prompt's text
  std::function<void(std::string_view)> on_text = {};  // whole UTF-8, never empty
  std::vector<Token> shown = {};                       // control tokens that yield their names
};

// Has `request` decode its reply into `stream`, after its own on_token: a token at which that stops
// the reply gives no text. Takes the place of its on_last. The tokenizer must outlive the request.
// The stream has state, so call this anew for each run and each copy of a request.
void stream_text(Request& request, const Tokenizer& tokenizer, TextStream stream);

}  // namespace llamarada
