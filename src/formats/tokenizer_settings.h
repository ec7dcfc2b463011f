// What a Hugging Face folder says of its tokenizer, beside the vocabulary's own file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "src/formats/json_view.h"

namespace llamarada {

class TokenizerSettings {
 public:
  explicit TokenizerSettings(const std::filesystem::path& folder);

  const JsonView& config() const { return config_; }  // tokenizer_config.json, or nothing

  // The text of a role such as "eos_token": nothing if no file names the role, and empty if one
  // says that there is no such token.
  std::optional<std::string> special_token(std::string_view role) const;

 private:
  JsonView config_, special_tokens_map_;
};

}  // namespace llamarada
