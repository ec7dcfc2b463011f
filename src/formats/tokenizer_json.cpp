// Hugging Face's tokenizer.json, and the settings files beside it.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "src/base/error.h"
#include "src/base/file.h"
#include "src/formats/tokenizer_parts.h"

namespace llamarada {
namespace {

using nlohmann::json;

// Strings end to end, as a vocabulary has too many to allocate one by one.
class Strings {
 public:
  void push_back(std::string_view text) { ends_.push_back(bytes_.append(text).size()); }
  size_t size() const { return ends_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return std::string_view(bytes_).substr(ends_[index], ends_[index + 1] - ends_[index]);
  }

 private:
  std::string bytes_;
  std::vector<size_t> ends_ = {0};
};

// A JSON file as a tree, but for model.vocab and model.merges, which are nearly all of a
// tokenizer.json and go into flat lists.
class Document final : public json::json_sax_t {
 public:
  explicit Document(std::string_view file) { json::sax_parse(file, this); }

  json tree;
  Strings spellings;
  std::vector<uint64_t> ids;  // of the spellings
  Strings merges;             // each "left right", or if `paired` each left and then right
  bool paired = false;

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(int64_t value) override { return put(value); }
  bool number_float(double value, const std::string& /*text*/) override { return put(value); }
  bool binary(json::binary_t& /*value*/) override { return false; }
  bool number_unsigned(uint64_t value) override {
    if (list_ != List::kVocab) return put(value);
    ids.push_back(value);
    return true;
  }
  bool string(std::string& value) override {
    if (list_ != List::kMerges && list_ != List::kPair) return put(value);
    merges.push_back(value);
    return true;
  }
  bool key(std::string& name) override {
    if (list_ == List::kVocab) {
      spellings.push_back(name);
    } else {
      key_ = name;
      if (open_.size() == 1) in_model_ = name == "model";
    }
    return true;
  }
  bool start_object(size_t /*size*/) override {
    return open(json::object(), "vocab", List::kVocab);
  }
  bool start_array(size_t /*size*/) override {
    if (list_ != List::kMerges) return open(json::array(), "merges", List::kMerges);
    list_ = List::kPair;
    paired = true;
    return true;
  }
  bool end_object() override { return close(); }
  bool end_array() override {
    if (list_ != List::kPair) return close();
    if (merges.size() % 2 != 0) fail_damaged_tokenizer("a merge is not two pieces");
    list_ = List::kMerges;
    return true;
  }
  bool parse_error(size_t offset, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    fail_damaged_tokenizer(formatted("not valid JSON at byte {}", offset));
  }

 private:
  enum class List : uint8_t { kNone, kVocab, kMerges, kPair };
  static constexpr size_t kMaxDepth = 64;

  json& place(json value) {
    if (list_ != List::kNone)
      fail_damaged_tokenizer("vocab or merges has an entry of a wrong type");
    if (open_.empty()) return tree = std::move(value);
    json& parent = *open_.back();
    return (parent.is_object() ? parent[key_] : parent.emplace_back()) = std::move(value);
  }
  bool put(json value) {
    place(std::move(value));
    return true;
  }
  bool open(json container, std::string_view list_name, List list) {
    if (open_.size() == kMaxDepth) fail_damaged_tokenizer("its JSON nests too deeply");
    open_.push_back(&place(std::move(container)));
    if (in_model_ && open_.size() == 3 && key_ == list_name) list_ = list;
    return true;
  }
  bool close() {
    open_.pop_back();
    list_ = List::kNone;
    return true;
  }

  std::vector<json*> open_;
  std::string key_;
  bool in_model_ = false;
  List list_ = List::kNone;
};

// Null if absent, so that members can be chained.
const json& member(const json& object, const char* name) {
  static const json kAbsent;
  const auto found = object.find(name);
  return found == object.end() ? kAbsent : *found;
}

const json& typed(const json& object, const char* name, json::value_t type) {
  const json& value = member(object, name);
  if (!value.is_null() && value.type() != type) {
    fail_damaged_tokenizer(formatted("`{}` should be a {}", name, json(type).type_name()));
  }
  return value;
}

bool flag(const json& object, const char* name, bool absent = false) {
  const json& value = typed(object, name, json::value_t::boolean);
  return value.is_null() ? absent : value.get<bool>();
}

std::string text(const json& object, const char* name) {
  const json& value = typed(object, name, json::value_t::string);
  return value.is_null() ? "" : value.get<std::string>();
}

// A stage's steps, with nested sequences laid flat.
std::vector<const json*> steps(const json& stage, const char* list_name) {
  if (stage.is_null()) return {};
  if (text(stage, "type") != "Sequence") return {&stage};
  std::vector<const json*> all;
  for (const json& part : typed(stage, list_name, json::value_t::array)) {
    for (const json* step : steps(part, list_name)) all.push_back(step);
  }
  return all;
}

// Ids may have gaps, but not so wide that a small file could ask for much memory.
Token checked_id(uint64_t id, size_t n_known) {
  if (id > std::min<size_t>(n_known + (1 << 16), 1 << 22)) {
    fail_damaged_tokenizer(formatted("token id {} in a list of {}", id, n_known));
  }
  return static_cast<Token>(id);
}

Token checked_id(const json& id, size_t n_known) {
  if (!id.is_number_unsigned()) fail_damaged_tokenizer("a token has no id");
  return checked_id(id.get<uint64_t>(), n_known);
}

void read_normalizer(const json& step, Vocabulary& vocabulary) {
  const std::string type = text(step, "type");
  if (type == "NFC") {
    vocabulary.nfc = true;
  } else if (type == "Prepend" && text(step, "prepend") == "▁") {
    vocabulary.space_prefix = SpacePrefix::kEach;
  } else if (type == "Replace" && text(member(step, "pattern"), "String") == " " &&
             text(step, "content") == "▁") {
    vocabulary.alphabet = Alphabet::kCharacters;
  } else {
    fail_unsupported_tokenizer(formatted("the normalizer `{}`", type));
  }
}

void read_split(const json& step, Vocabulary& vocabulary) {
  const json& pattern = member(step, "pattern");
  const bool has_markers = vocabulary.alphabet == Alphabet::kCharacters;
  if (has_markers && text(pattern, "String") == " " && !flag(step, "invert")) {
    return;  // Gemma's, which finds nothing, as the normalizer has replaced each space
  }
  const std::string behavior = text(step, "behavior");
  const bool keeps_matches =
      behavior == "Isolated" || (behavior == "Removed" && flag(step, "invert"));
  if (!keeps_matches) fail_unsupported_tokenizer(formatted("the Split behavior `{}`", behavior));
  if (has_markers || text(pattern, "Regex").empty()) {
    fail_unsupported_tokenizer("a Split other than a Regex before ByteLevel");
  }
  vocabulary.split_patterns.push_back(text(pattern, "Regex"));
}

void set_prefix(SpacePrefix prefix, Vocabulary& vocabulary) {
  if (!vocabulary.split_patterns.empty()) fail_unsupported_tokenizer("a space before each split");
  if (vocabulary.space_prefix == SpacePrefix::kNone) vocabulary.space_prefix = prefix;
}

void read_metaspace(const json& step, Vocabulary& vocabulary) {
  if (text(step, "replacement") != "▁") fail_unsupported_tokenizer("a Metaspace other than U+2581");
  vocabulary.alphabet = Alphabet::kCharacters;
  const std::string scheme = text(step, "prepend_scheme");
  if (scheme != "never" && flag(step, "add_prefix_space", true)) {
    set_prefix(scheme == "first" ? SpacePrefix::kFirstIfMissing : SpacePrefix::kEachIfMissing,
               vocabulary);
  }
  if (flag(step, "split", true)) vocabulary.split_patterns.emplace_back(" [^ ]*");
}

void read_pre_tokenizer(const json& stage, Vocabulary& vocabulary) {
  bool byte_level = false;
  for (const json* step : steps(stage, "pretokenizers")) {
    const std::string type = text(*step, "type");
    if (byte_level) fail_unsupported_tokenizer(formatted("`{}` after ByteLevel", type));
    if (type == "ByteLevel") {
      byte_level = true;
      if (vocabulary.space_prefix != SpacePrefix::kNone)
        vocabulary.alphabet = Alphabet::kCharacters;
      if (flag(*step, "add_prefix_space")) set_prefix(SpacePrefix::kEachIfMissing, vocabulary);
      if (flag(*step, "use_regex", true)) vocabulary.split_patterns.emplace_back(kGpt2Pattern);
    } else if (type == "Digits") {
      vocabulary.split_patterns.emplace_back(flag(*step, "individual_digits") ? R"(\p{N})"
                                                                              : R"(\p{N}+)");
    } else if (type == "Split") {
      read_split(*step, vocabulary);
    } else if (type == "Metaspace") {
      read_metaspace(*step, vocabulary);
    } else {
      fail_unsupported_tokenizer(formatted("the pre-tokenizer `{}`", type));
    }
  }
  if (byte_level != (vocabulary.alphabet == Alphabet::kBytes)) {
    fail_unsupported_tokenizer("BPE with neither or both of ByteLevel and U+2581 for spaces");
  }
}

void check_model(const json& model) {
  if (!model.is_object()) {
    fail(
        "this JSON has no `model`, so it is not a tokenizer.json; give the model's tokenizer.json");
  }
  const std::string type = text(model, "type");  // which the oldest files leave out
  if (type != "BPE" && (!type.empty() || !model.contains("merges"))) {
    fail_unsupported_tokenizer(formatted("the model `{}`", type));
  }
  for (const char* name : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const json& value = member(model, name);
    if (!value.is_null() && value != "" && value != 0) fail_unsupported_tokenizer(name);
  }
  if (!member(model, "merges").is_array()) fail_damaged_tokenizer("it has no merges");
}

void read_model(const Document& document, Vocabulary& vocabulary) {
  const json& model = member(document.tree, "model");
  const bool byte_fallback =
      flag(model, "byte_fallback") && vocabulary.alphabet == Alphabet::kCharacters;
  const std::string unknown = text(model, "unk_token");
  vocabulary.whole_words = flag(model, "ignore_merges");
  vocabulary.fuse_unknown = flag(model, "fuse_unk");

  std::vector<Piece>& pieces = vocabulary.pieces;
  pieces.reserve(document.ids.size() + member(document.tree, "added_tokens").size());
  for (size_t index = 0; index < document.ids.size(); ++index) {
    const Token id = checked_id(document.ids[index], document.ids.size());
    const std::string_view spelling = document.spellings[index];
    Piece& piece = piece_at(vocabulary, id);
    if (!piece.text.empty()) fail_damaged_tokenizer(formatted("two tokens have id {}", id));
    const std::optional<char> byte = byte_fallback ? byte_piece(spelling) : std::nullopt;
    piece = byte ? Piece{.text = {*byte}, .kind = PieceKind::kByte}
                 : spelled_piece(spelling, vocabulary.alphabet);
    if (!unknown.empty() && spelling == unknown) vocabulary.unknown = id;
  }

  const Strings& merges = document.merges;
  vocabulary.merges.emplace().reserve(merges.size() / (document.paired ? 2 : 1));
  if (document.paired) {
    for (size_t at = 0; at + 1 < merges.size(); at += 2) {
      append_merge(vocabulary, merges[at], merges[at + 1]);
    }
  } else {
    for (size_t at = 0; at < merges.size(); ++at) append_merge(vocabulary, merges[at]);
  }
}

void read_added_token(const json& entry, Token id, Vocabulary& vocabulary) {
  if (flag(entry, "single_word")) fail_unsupported_tokenizer("an added token with single_word");
  add_token(vocabulary,
            {.text = text(entry, "content"),
             .id = id,
             .lstrip = flag(entry, "lstrip"),
             .rstrip = flag(entry, "rstrip"),
             .normalized = flag(entry, "normalized")},
            flag(entry, "special"));
}

// Only what goes before the text matters: a prompt is to be continued, so nothing closes it.
void read_post_processor(const json& step, Vocabulary& vocabulary) {
  const std::string type = text(step, "type");
  if (type == "ByteLevel") return;
  if (type != "TemplateProcessing") {
    fail_unsupported_tokenizer(formatted("the post-processor `{}`", type));
  }
  for (const json& item : typed(step, "single", json::value_t::array)) {
    if (!item.contains("SpecialToken")) break;
    const std::string name = text(member(item, "SpecialToken"), "id");
    const json& ids =
        typed(member(member(step, "special_tokens"), name.c_str()), "ids", json::value_t::array);
    if (vocabulary.add_bos || ids.size() != 1) fail_unsupported_tokenizer("more than one BOS");
    vocabulary.bos = checked_id(ids.front(), vocabulary.pieces.size());
    vocabulary.add_bos = true;
  }
}

json read_settings(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return nullptr;
  const MappedFile file(path);
  try {
    return Document(file.text()).tree;
  } catch (const Error& error) {
    fail("{}: {}", path.filename().string(), error.what());
  }
}

// A token that the settings name, as a string or an object, becomes a control token.
std::optional<Token> make_control(const json& entry, Vocabulary& vocabulary) {
  const std::string name = entry.is_string() ? entry.get<std::string>() : text(entry, "content");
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

Vocabulary read_tokenizer_json(std::string_view file) {
  const Document document(file);
  const json& tree = document.tree;
  check_model(member(tree, "model"));
  Vocabulary vocabulary;
  for (const json* step : steps(member(tree, "normalizer"), "normalizers")) {
    read_normalizer(*step, vocabulary);
  }
  read_pre_tokenizer(member(tree, "pre_tokenizer"), vocabulary);
  read_model(document, vocabulary);
  const json& added = typed(tree, "added_tokens", json::value_t::array);
  const size_t n_known = vocabulary.pieces.size() + added.size();
  for (const json& entry : added) {
    read_added_token(entry, checked_id(member(entry, "id"), n_known), vocabulary);
  }
  for (const json* step : steps(member(tree, "post_processor"), "processors")) {
    read_post_processor(*step, vocabulary);
  }
  return vocabulary;
}

void apply_tokenizer_config(const std::filesystem::path& folder, Vocabulary& vocabulary) {
  const json config = read_settings(folder / "tokenizer_config.json");
  const json& added = typed(config, "added_tokens_decoder", json::value_t::object);
  const size_t n_known = vocabulary.pieces.size() + added.size();
  for (const auto& [id, entry] : added.items()) {
    read_added_token(entry, checked_id(Document(id).tree, n_known), vocabulary);
  }
  const auto bos = make_control(member(config, "bos_token"), vocabulary);
  if (bos && !vocabulary.add_bos) vocabulary.bos = bos;
  if (const auto eos = make_control(member(config, "eos_token"), vocabulary)) vocabulary.eos = eos;
  vocabulary.add_bos = flag(config, "add_bos_token", vocabulary.add_bos);
}

}  // namespace llamarada
