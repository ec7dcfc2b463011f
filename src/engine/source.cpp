#include "src/engine/source.h"

#include <utility>

#include "src/base/error.h"
#include "src/formats/chat_source.h"
#include "src/formats/tokenizer.h"
#include "src/hub/hub.h"

namespace llamarada {
namespace fs = std::filesystem;
namespace {

// A model that the engine refuses, or one without weights, may still have a vocabulary.
std::pair<fs::path, Vocabulary> open_text(const Source& source) {
  const fs::path path = locate(source);
  Checkpoint checkpoint;
  try {
    checkpoint = load_checkpoint(path);
  } catch (const Error& not_a_model) {
    if (!source.tokenizer.empty()) return {path, read_vocabulary(source.tokenizer)};
    try {
      return {path, read_vocabulary(path)};
    } catch (const Error& not_a_tokenizer) {
      if (std::string_view(not_a_model.what()) == not_a_tokenizer.what()) throw;
      fail("as a model: {}. As a tokenizer: {}", not_a_model.what(), not_a_tokenizer.what());
    }
  }
  return {checkpoint.path, open_vocabulary(source, checkpoint)};
}

}  // namespace

fs::path locate(const Source& source) {
  if (source.model.empty()) fail("no model is named; give a file, a folder or hf:owner/name");
  if (!is_hub_name(source.model)) {
    const fs::path path = source.model;
    std::error_code ignored;
    const bool has_two_parts = path.is_relative() && std::distance(path.begin(), path.end()) == 2;
    if (has_two_parts && !fs::exists(path.parent_path(), ignored)) {
      fail("cannot find {0}; check the path, or write hf:{0} to download it", source.model);
    }
    return source.model;
  }
  HubOptions options = HubOptions::from_environment();
  options.on_progress = source.on_download;
  options.on_notice = source.on_notice;
  return fetch_model(source.model, options);
}

Vocabulary open_vocabulary(const Source& source, const Checkpoint& checkpoint) {
  if (!source.tokenizer.empty()) return read_vocabulary(source.tokenizer);
  if (checkpoint.tokenizer.empty()) {
    fail("found no tokenizer in or beside {}; name one with -z", checkpoint.path.string());
  }
  return read_vocabulary(checkpoint.tokenizer);
}

Tokenizer open_tokenizer(const Source& source) {
  if (!source.tokenizer.empty()) return Tokenizer(read_vocabulary(source.tokenizer));
  return Tokenizer(open_text(source).second);
}

ChatTemplate open_chat_template(const Source& source) {
  if (!source.chat_template.empty()) return load_chat_template(source.chat_template);
  auto [path, vocabulary] = open_text(source);
  return load_chat_template(path, Tokenizer(std::move(vocabulary)));
}

}  // namespace llamarada
