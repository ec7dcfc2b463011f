// Finding a model, and opening the parts of it that need no weights.
#pragma once

#include <filesystem>

#include "llamarada/options.h"
#include "src/formats/checkpoint.h"
#include "src/text/chat_template.h"
#include "src/text/tokenizer.h"

namespace llamarada {

// The model's path on this machine, after downloading it if need be.
std::filesystem::path locate(const Source& source);

// A model pads its vocabulary to a round size, by at most this many ids.
constexpr int kMaxVocabularyPadding = 1024;

Vocabulary open_vocabulary(const Source& source, const Checkpoint& checkpoint);

// For these two, `model` may be a tokenizer on its own, or empty if the source replaces the part.
Tokenizer open_tokenizer(const Source& source);
ChatTemplate open_chat_template(const Source& source);

}  // namespace llamarada
