// Where a model comes from, and the parts of it that need no weights.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "src/formats/checkpoint.h"
#include "src/text/chat_template.h"
#include "src/text/tokenizer.h"

namespace llamarada {

struct Source {
  std::string model;  // a file, a folder or hf:owner/name[:file]
  // Each replaces the model's own, unless it is empty.
  std::filesystem::path tokenizer = {}, chat_template = {};
  std::string draft = {};  // like `model`: a small one that guesses for it; empty: lookup does

  std::function<void(const std::string& line)> on_notice = {};  // what the user should know
  std::function<void(const std::string& file, uint64_t done, uint64_t total)> on_download = {};

  void notice(const std::string& line) const {
    if (on_notice) on_notice(line);
  }
};

// The model's path on this machine, after downloading it if need be.
std::filesystem::path locate(const Source& source);

// A model pads its vocabulary to a round size, by at most this many ids.
constexpr int kMaxVocabularyPadding = 1024;

Vocabulary open_vocabulary(const Source& source, const Checkpoint& checkpoint);

// For these two, `model` may be a tokenizer on its own, or empty if the source replaces the part.
Tokenizer open_tokenizer(const Source& source);
ChatTemplate open_chat_template(const Source& source);

}  // namespace llamarada
