// Hugging Face's tokenizer.json, and the settings files beside it.
#include <algorithm>
#include <charconv>

#include "src/base/error.h"
#include "src/formats/json_view.h"
#include "src/formats/tokenizer_lists.h"
#include "src/formats/tokenizer_parts.h"
#include "src/formats/tokenizer_settings.h"

namespace llamarada {
namespace {

constexpr size_t kMaxSteps = 16;  // of a stage: a short pattern can compile to a megabyte

[[noreturn]] void refuse(const JsonView& setting) {
  setting.refuse("which is not supported; name another tokenizer file with -z");
}

bool is_text(const JsonView& value, std::string_view text) { return value && value.text() == text; }

// A stage's steps, with nested sequences laid flat.
std::vector<JsonView> steps(const JsonView& stage, std::string_view list_name) {
  if (!stage) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  std::vector<JsonView> all;
  for (const JsonView& part : stage[list_name].items()) {
    for (const JsonView& step : steps(part, list_name)) all.push_back(step);
    if (all.size() > kMaxSteps) {
      fail_unsupported_tokenizer(formatted("more than {} {}", kMaxSteps, list_name));
    }
  }
  return all;
}

// Ids may have gaps, but not so wide that a small file could ask for much memory.
Token checked_id(uint64_t id, size_t n_listed) {
  constexpr size_t kMaxGaps = 1 << 16;
  if (id >= std::min(n_listed + kMaxGaps, kMaxTokens)) {
    fail_damaged_tokenizer(formatted("token id {} in a list of {}", id, n_listed));
  }
  return static_cast<Token>(id);
}

void read_normalizer(const JsonView& step, Vocabulary& vocabulary) {
  const std::string_view type = step["type"].text();
  if (type == "NFC") {
    vocabulary.nfc = true;
  } else if (type == "Prepend" && is_text(step["prepend"], "▁")) {
    vocabulary.space_prefix = SpacePrefix::kEach;
  } else if (type == "Replace" && is_text(step["pattern"]["String"], " ") &&
             is_text(step["content"], "▁")) {
    vocabulary.alphabet = Alphabet::kCharacters;
  } else {
    refuse(step["type"]);
  }
}

void read_split(const JsonView& step, Vocabulary& vocabulary) {
  const JsonView pattern = step["pattern"];
  const bool inverted = step["invert"].flag_or(false);
  const bool has_markers = vocabulary.alphabet == Alphabet::kCharacters;
  // Gemma's finds nothing, as the normalizer has replaced every space.
  if (has_markers && is_text(pattern["String"], " ") && !inverted) return;
  const std::string_view behavior = step["behavior"].text();
  if (behavior != "Isolated" && (behavior != "Removed" || !inverted)) refuse(step["behavior"]);
  if (has_markers || !pattern["Regex"]) refuse(pattern);
  vocabulary.split_patterns.emplace_back(pattern["Regex"].text());
}

void set_prefix(const JsonView& step, SpacePrefix prefix, Vocabulary& vocabulary) {
  if (!vocabulary.split_patterns.empty()) refuse(step);  // it would go before every word
  if (vocabulary.space_prefix == SpacePrefix::kNone) vocabulary.space_prefix = prefix;
}

void read_metaspace(const JsonView& step, Vocabulary& vocabulary) {
  if (step["replacement"].text() != "▁") refuse(step["replacement"]);
  vocabulary.alphabet = Alphabet::kCharacters;
  const JsonView scheme = step["prepend_scheme"];
  if (!is_text(scheme, "never") && step["add_prefix_space"].flag_or(true)) {
    const bool first = is_text(scheme, "first");
    set_prefix(step, first ? SpacePrefix::kFirstIfMissing : SpacePrefix::kEachIfMissing,
               vocabulary);
  }
  if (step["split"].flag_or(true)) vocabulary.split_patterns.emplace_back(" [^ ]*");
}

void read_byte_level(const JsonView& step, Vocabulary& vocabulary) {
  if (vocabulary.alphabet != Alphabet::kBytes || vocabulary.space_prefix != SpacePrefix::kNone) {
    fail_unsupported_tokenizer("both ByteLevel and U+2581 for spaces");
  }
  if (step["add_prefix_space"].flag_or(false)) {
    set_prefix(step, SpacePrefix::kEachIfMissing, vocabulary);
  }
  if (step["use_regex"].flag_or(true)) vocabulary.split_patterns.emplace_back(kGpt2Pattern);
}

void read_pre_tokenizer(const JsonView& stage, Vocabulary& vocabulary) {
  bool byte_level = false;
  for (const JsonView& step : steps(stage, "pretokenizers")) {
    const std::string_view type = step["type"].text();
    if (byte_level) refuse(step["type"]);  // it would see the bytes' spellings, not the text
    if (type == "ByteLevel") {
      byte_level = true;
      read_byte_level(step, vocabulary);
    } else if (type == "Digits") {
      const bool each = step["individual_digits"].flag_or(false);
      vocabulary.split_patterns.emplace_back(each ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Split") {
      read_split(step, vocabulary);
    } else if (type == "Metaspace") {
      read_metaspace(step, vocabulary);
    } else {
      refuse(step["type"]);
    }
  }
  if (!byte_level && vocabulary.alphabet == Alphabet::kBytes) {
    fail_unsupported_tokenizer("BPE with neither ByteLevel nor U+2581 for spaces");
  }
}

void check_model(const JsonView& model) {
  if (model["type"] && model["type"].text() != "BPE") refuse(model["type"]);
  if (model["dropout"].is_set()) refuse(model["dropout"]);
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[name] && !model[name].text().empty()) refuse(model[name]);
  }
  if (!model["merges"]) fail_unsupported_tokenizer("a model without merges");
  if (model["merges"].is_set()) model["merges"].refuse("and should be a list; download it again");
}

void read_model(const JsonView& model, const TokenizerLists& lists, Vocabulary& vocabulary) {
  const bool byte_fallback =
      model["byte_fallback"].flag_or(false) && vocabulary.alphabet == Alphabet::kCharacters;
  const JsonView unknown = model["unk_token"];
  vocabulary.whole_words = model["ignore_merges"].flag_or(false);
  vocabulary.fuse_unknown = model["fuse_unk"].flag_or(false);

  for (size_t index = 0; index < lists.ids.size(); ++index) {
    const Token id = checked_id(lists.ids[index], lists.ids.size());
    const std::string_view spelling = lists.spellings[index];
    Piece& piece = piece_at(vocabulary, id);
    if (!piece.text.empty()) fail_damaged_tokenizer(formatted("two tokens have id {}", id));
    const std::optional<char> byte = byte_fallback ? byte_piece(spelling) : std::nullopt;
    piece = byte ? Piece{.text = {*byte}, .kind = PieceKind::kByte}
                 : spelled_piece(spelling, vocabulary.alphabet);
    if (is_text(unknown, spelling)) vocabulary.unknown = id;
  }

  vocabulary.merges.emplace().reserve(lists.merges.size() / 2);
  for (size_t at = 0; at < lists.merges.size(); at += 2) {
    append_merge(vocabulary, lists.merges[at], lists.merges[at + 1]);
  }
}

void read_added_token(const JsonView& entry, Token id, Vocabulary& vocabulary) {
  if (entry["single_word"].flag_or(false)) refuse(entry["single_word"]);
  add_token(vocabulary,
            {.text = std::string(entry["content"].text()),
             .id = id,
             .lstrip = entry["lstrip"].flag_or(false),
             .rstrip = entry["rstrip"].flag_or(false),
             .normalized = entry["normalized"].flag_or(false)},
            entry["special"].flag_or(false));
}

// Only what goes before the text matters: a prompt is to be continued, so nothing closes it.
void read_post_processor(const JsonView& step, Vocabulary& vocabulary) {
  if (step["type"].text() == "ByteLevel") return;
  if (step["type"].text() != "TemplateProcessing") refuse(step["type"]);
  for (const JsonView& item : step["single"].items()) {
    if (!item["SpecialToken"]) break;
    const JsonView special = step["special_tokens"][item["SpecialToken"]["id"].text()];
    for (const JsonView& id : special["ids"].items()) {
      if (vocabulary.add_bos) fail_unsupported_tokenizer("more than one BOS");
      vocabulary.bos = checked_id(id.integer(), vocabulary.pieces.size());
      vocabulary.add_bos = true;
    }
  }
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

void read_added_tokens(const JsonView& by_name, const JsonView& by_id, Vocabulary& vocabulary) {
  const size_t n_listed = vocabulary.pieces.size() + by_name.keys().size() + by_id.keys().size();
  const auto n_known = static_cast<Token>(vocabulary.pieces.size());
  for (const std::string_view name : by_name.keys()) {
    const Token id = checked_id(by_name[name].integer(), n_listed);
    if (id >= n_known) add_token(vocabulary, {.text = std::string(name), .id = id}, false);
  }
  for (const std::string_view key : by_id.keys()) {
    uint64_t id = UINT64_MAX;  // stays so if the key is no number
    std::from_chars(key.data(), key.data() + key.size(), id);
    read_added_token(by_id[key], checked_id(id, n_listed), vocabulary);
  }
}

}  // namespace

Vocabulary read_tokenizer_json(const MappedFile& file) {
  const TokenizerLists lists = extract_lists(file.text());
  if (lists.ids.empty() && lists.rest.find(R"("model":{)") == std::string::npos) {
    fail("{} is JSON, but not a tokenizer.json; give the model's own", file.path().string());
  }
  const JsonView root = JsonView::parse(lists.rest, file.path());
  check_model(root["model"]);
  Vocabulary vocabulary;
  for (const JsonView& step : steps(root["normalizer"], "normalizers")) {
    read_normalizer(step, vocabulary);
  }
  read_pre_tokenizer(root["pre_tokenizer"], vocabulary);

  const std::vector<JsonView> added = root["added_tokens"].items(kMaxAddedTokens);
  const size_t n_listed = lists.ids.size() + added.size();
  vocabulary.pieces.reserve(n_listed);
  read_model(root["model"], lists, vocabulary);
  for (const JsonView& entry : added) {
    read_added_token(entry, checked_id(entry["id"].integer(), n_listed), vocabulary);
  }
  for (const JsonView& step : steps(root["post_processor"], "processors")) {
    read_post_processor(step, vocabulary);
  }
  return vocabulary;
}

void apply_tokenizer_settings(const std::filesystem::path& folder, Vocabulary& vocabulary) {
  const TokenizerSettings settings(folder);
  const JsonView& config = settings.config();
  read_added_tokens(JsonView::read_in(folder, "added_tokens.json"), config["added_tokens_decoder"],
                    vocabulary);
  const std::optional<Token> bos =
      make_control(settings.special_token("bos_token").value_or(""), vocabulary);
  const std::optional<Token> eos =
      make_control(settings.special_token("eos_token").value_or(""), vocabulary);
  if (bos && !vocabulary.add_bos) vocabulary.bos = bos;
  if (eos) vocabulary.eos = eos;
  vocabulary.add_bos = config["add_bos_token"].flag_or(vocabulary.add_bos);
}

}  // namespace llamarada
