#include "src/formats/tokenizer_settings.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "src/formats/tokenizer_parts.h"

namespace llamarada {
namespace {

// A token is written as its text, or as an object that holds it.
std::string text_of(const JsonView& token) {
  return token ? std::string((token.is_text() ? token : token["content"]).text()) : "";
}

// A token that the settings name becomes a control token.
std::optional<Token> make_control(const std::string& name, Vocabulary& vocabulary) {
  if (name.empty()) return std::nullopt;
  const auto added = std::ranges::find(vocabulary.added_tokens, name, &AddedToken::text);
  if (added != vocabulary.added_tokens.end()) {
    vocabulary.pieces[added->id] = {.text = name, .kind = PieceKind::kControl};
    return added->id;
  }
  const auto piece = std::ranges::find(vocabulary.pieces, name, &Piece::text);
  if (piece == vocabulary.pieces.end()) return std::nullopt;
  const auto id = static_cast<Token>(piece - vocabulary.pieces.begin());
  add_token(vocabulary, {.text = name, .id = id}, /*control=*/true);
  return id;
}

}  // namespace

TokenizerSettings::TokenizerSettings(std::filesystem::path folder)
    : folder_(std::move(folder)), config_(JsonView::read_in(folder_, "tokenizer_config.json")) {
  read_special_tokens(config_);
  // As in transformers, the older file has the last word until the config lists the added tokens.
  if (!config_["added_tokens_decoder"].is_written()) {
    read_special_tokens(JsonView::read_in(folder_, "special_tokens_map.json"));
  }
  for (const auto& [role, text] : roles_) special_.insert(text);
}

void TokenizerSettings::read_special_tokens(const JsonView& file) {
  for (const std::string_view key : file.keys()) {
    const JsonView value = file[key];
    // Flags such as add_bos_token end alike.
    if (key.ends_with("_token") && (!value || value.is_text() || value.is_object())) {
      roles_[std::string(key)] = text_of(value);
    }
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const JsonView more = file[key];
    if (more.is_object()) {
      for (const std::string_view role : more.keys())
        roles_[std::string(role)] = text_of(more[role]);
    } else {
      for (const JsonView& token : more.items(kMaxAddedTokens)) special_.insert(text_of(token));
    }
  }
}

void TokenizerSettings::add_tokens(Vocabulary& vocabulary) const {
  const JsonView by_name = JsonView::read_in(folder_, "added_tokens.json");
  const JsonView by_id = config_["added_tokens_decoder"];
  const size_t n_listed = vocabulary.pieces.size() + by_name.keys().size() + by_id.keys().size();
  const auto n_known = static_cast<Token>(vocabulary.pieces.size());
  for (const std::string_view name : by_name.keys()) {
    const Token id = checked_id(by_name[name].integer(), n_listed);
    if (id < n_known) continue;
    add_token(vocabulary, {.text = std::string(name), .id = id}, special_.contains(name));
  }
  for (const std::string_view key : by_id.keys()) {
    uint64_t id = UINT64_MAX;  // stays so if the key is no number
    std::from_chars(key.data(), key.data() + key.size(), id);
    read_added_token(by_id[key], checked_id(id, n_listed), vocabulary);
  }
}

void TokenizerSettings::apply(Vocabulary& vocabulary) const {
  add_tokens(vocabulary);
  const auto token_for = [&](const std::string& role) {
    return make_control(roles_.contains(role) ? roles_.at(role) : "", vocabulary);
  };
  const std::optional<Token> bos = token_for("bos_token"), eos = token_for("eos_token");
  if (bos && !vocabulary.add_bos) vocabulary.bos = bos;
  if (eos) vocabulary.eos = eos;
  vocabulary.add_bos = config_["add_bos_token"].flag_or(vocabulary.add_bos);
}

}  // namespace llamarada
