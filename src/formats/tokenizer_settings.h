// What a Hugging Face folder says of its tokenizer, beside the vocabulary's own file.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "src/formats/json_view.h"
#include "src/text/vocabulary.h"

namespace llamarada {

class TokenizerSettings {
 public:
  explicit TokenizerSettings(std::filesystem::path folder);

  const JsonView& config() const { return config_; }  // tokenizer_config.json, or nothing

  // Texts by role, such as "eos_token" or a model's own "boi_token". A text is empty if a file says
  // that there is no such token.
  const std::map<std::string, std::string>& roles() const { return roles_; }

  void apply(Vocabulary& vocabulary) const;  // its added tokens, BOS and EOS

 private:
  void read_special_tokens(const JsonView& file);
  void add_tokens(Vocabulary& vocabulary) const;

  std::filesystem::path folder_;
  JsonView config_;
  std::map<std::string, std::string> roles_;
  std::set<std::string, std::less<>> special_;  // the texts of roles, and those listed with none
};

}  // namespace llamarada
