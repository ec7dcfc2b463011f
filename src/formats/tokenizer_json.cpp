// Hugging Face's tokenizer.json.
#include "src/base/error.h"
#include "src/formats/json_view.h"
#include "src/formats/tokenizer_lists.h"
#include "src/formats/tokenizer_parts.h"

namespace llamarada {
namespace {

constexpr size_t kMaxSteps = 16;  // of a stage: a short pattern can compile to a megabyte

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
    refuse_tokenizer_setting(step["type"]);
  }
}

void read_split(const JsonView& step, Vocabulary& vocabulary) {
  const JsonView pattern = step["pattern"];
  const bool inverted = step["invert"].flag_or(false);
  const bool has_markers = vocabulary.alphabet == Alphabet::kCharacters;
  // Gemma's finds nothing, as the normalizer has replaced every space.
  if (has_markers && is_text(pattern["String"], " ") && !inverted) return;
  const std::string_view behavior = step["behavior"].text();
  if (behavior != "Isolated" && (behavior != "Removed" || !inverted))
    refuse_tokenizer_setting(step["behavior"]);
  if (has_markers || !pattern["Regex"]) refuse_tokenizer_setting(pattern);
  vocabulary.split_patterns.emplace_back(pattern["Regex"].text());
}

void set_prefix(const JsonView& step, SpacePrefix prefix, Vocabulary& vocabulary) {
  if (!vocabulary.split_patterns.empty())
    refuse_tokenizer_setting(step);  // it would go before every word
  if (vocabulary.space_prefix == SpacePrefix::kNone) vocabulary.space_prefix = prefix;
}

void read_metaspace(const JsonView& step, Vocabulary& vocabulary) {
  if (step["replacement"].text() != "▁") refuse_tokenizer_setting(step["replacement"]);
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
    if (byte_level)
      refuse_tokenizer_setting(step["type"]);  // it would see the bytes' spellings, not the text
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
      refuse_tokenizer_setting(step["type"]);
    }
  }
  if (!byte_level && vocabulary.alphabet == Alphabet::kBytes) {
    fail_unsupported_tokenizer("BPE with neither ByteLevel nor U+2581 for spaces");
  }
}

void check_model(const JsonView& model) {
  if (model["type"] && model["type"].text() != "BPE") refuse_tokenizer_setting(model["type"]);
  for (const char* name : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[name].is_set()) refuse_tokenizer_setting(model[name]);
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

// Only what goes before the text matters: a prompt is to be continued, so nothing closes it.
void read_post_processor(const JsonView& step, Vocabulary& vocabulary) {
  if (step["type"].text() == "ByteLevel") return;
  if (step["type"].text() != "TemplateProcessing") refuse_tokenizer_setting(step["type"]);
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

}  // namespace llamarada
