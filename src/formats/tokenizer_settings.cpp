#include "src/formats/tokenizer_settings.h"

namespace llamarada {

TokenizerSettings::TokenizerSettings(const std::filesystem::path& folder)
    : config_(JsonView::read_in(folder, "tokenizer_config.json")) {
  // As in transformers, the older file has the last word until the config lists the added tokens.
  if (!config_["added_tokens_decoder"].is_written()) {
    special_tokens_map_ = JsonView::read_in(folder, "special_tokens_map.json");
  }
}

std::optional<std::string> TokenizerSettings::special_token(std::string_view role) const {
  const JsonView token =
      (special_tokens_map_[role].is_written() ? special_tokens_map_ : config_)[role];
  if (!token.is_written()) return std::nullopt;
  if (!token) return "";
  return std::string((token.is_text() ? token : token["content"]).text());
}

}  // namespace llamarada
