// The tokenizer.ggml.* keys of a GGUF.
#include <algorithm>

#include "src/base/format.h"
#include "src/formats/gguf_file.h"
#include "src/formats/reading.h"
#include "src/formats/tokenizer_parts.h"

namespace llamarada {
namespace {

// A GGUF only names its pre-tokenizer. These are the settings in each one's tokenizer.json.
struct PreTokenizer {
  std::vector<std::string_view> names;
  std::vector<std::string> patterns;
  bool whole_words = false;
  bool nfc = false;
  bool add_bos = false;  // where the file does not say
};

std::vector<PreTokenizer> pre_tokenizers() {
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string qwen2 =
      contraction + "|" + lead + R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  // Words end where the case changes.
  const auto cased = [&](const std::string& suffix, const std::string& number) {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + suffix + "|" + lead + upper + "+" + lower + "*" +
           suffix + "|" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  return {
      {.names = {"gpt-2", "phi-2"}, .patterns = {kGpt2Pattern}},
      {.names = {"smollm", "starcoder", "refact"}, .patterns = {R"(\p{N})", kGpt2Pattern}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {kLlama3Pattern},
       .whole_words = true,
       .add_bos = true},
      {.names = {"smaug-bpe"}, .patterns = {kLlama3Pattern}, .whole_words = true},  // SmolLM3
      {.names = {"dbrx"}, .patterns = {kLlama3Pattern}},                            // Phi-4
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {qwen2}, .nfc = true},
      {.names = {"gpt-4o"}, .patterns = {cased(contraction + "?", R"(\p{N}{1,3})")}},  // Phi-4-mini
      {.names = {"tekken"},  // Mistral Nemo and later
       .patterns = {cased("", R"(\p{N})")},
       .whole_words = true,
       .add_bos = true},
  };
}

// The format lets a file leave these out, but without them its ids would not be the model's.
void require_list(const GgufFile& file, std::string_view name) {
  if (file.has(formatted("tokenizer.ggml.{}", name))) return;
  fail_unsupported_tokenizer(formatted("a guess at the missing tokenizer.ggml.{}", name));
}

void read_byte_level(const GgufFile& file, Vocabulary& vocabulary) {
  const std::string_view name = file.text("tokenizer.ggml.pre").value_or("default");
  const std::vector<PreTokenizer> known = pre_tokenizers();
  const auto pre = std::ranges::find_if(
      known, [&](const PreTokenizer& entry) { return std::ranges::count(entry.names, name) > 0; });
  if (pre == known.end()) fail_unsupported_tokenizer("the pre-tokenizer " + in_quotes(name));
  vocabulary.split_patterns = pre->patterns;
  vocabulary.whole_words = pre->whole_words;
  vocabulary.nfc = pre->nfc;
  vocabulary.add_bos = pre->add_bos;
  if (file.flag("tokenizer.ggml.add_space_prefix").value_or(false)) {
    vocabulary.space_prefix = SpacePrefix::kEachIfMissing;
  }

  require_list(file, "merges");
  const std::vector<std::string_view> merges = file.texts("tokenizer.ggml.merges");
  limit_tokens(merges.size());
  vocabulary.merges.emplace().reserve(merges.size());
  for (const std::string_view merge : merges) {
    const auto [left, right] = split_merge(merge);
    append_merge(vocabulary, left, right);
  }
}

void read_sentencepiece(const GgufFile& file, Vocabulary& vocabulary) {
  vocabulary.alphabet = Alphabet::kCharacters;
  if (file.flag("tokenizer.ggml.add_space_prefix").value_or(true)) {
    vocabulary.space_prefix = SpacePrefix::kEach;
  }
  if (file.flag("tokenizer.ggml.remove_extra_whitespaces").value_or(false)) {
    fail_unsupported_tokenizer("remove_extra_whitespaces");
  }
  require_list(file, "scores");
  vocabulary.bos = 1;
  vocabulary.eos = 2;
  vocabulary.add_bos = true;
}

void read_pieces(const GgufFile& file, Vocabulary& vocabulary) {
  std::vector<std::string_view> tokens = file.texts("tokenizer.ggml.tokens");
  limit_tokens(tokens.size());
  require_list(file, "token_type");
  std::vector<int64_t> types = file.integers("tokenizer.ggml.token_type");
  std::vector<float> scores = file.numbers("tokenizer.ggml.scores");
  if (scores.empty()) scores.resize(tokens.size());
  if (types.size() != tokens.size() || scores.size() != tokens.size()) {
    fail_damaged_tokenizer(
        formatted("{} tokens, {} types and {} scores", tokens.size(), types.size(), scores.size()));
  }
  // Converters fill the list up to the model's rows.
  while (!tokens.empty() && tokens.back() == formatted("[PAD{}]", tokens.size() - 1)) {
    tokens.pop_back();
  }
  vocabulary.pieces.reserve(tokens.size());
  for (size_t id = 0; id < tokens.size(); ++id) {
    append_piece(vocabulary, tokens[id], scores[id], types[id]);
  }
}

std::optional<Token> token_id(const GgufFile& file, std::string_view role) {
  const std::optional<int64_t> id = file.integer(formatted("tokenizer.ggml.{}_token_id", role));
  if (!id || *id == -1 || *id == UINT32_MAX) return std::nullopt;  // all three mean none
  return static_cast<Token>(std::clamp<int64_t>(*id, INT32_MIN, INT32_MAX));
}

}  // namespace

Vocabulary read_tokenizer_gguf(const GgufFile& file) {
  Vocabulary vocabulary;
  const std::string_view model = file.text("tokenizer.ggml.model").value_or("");
  if (model == "llama") {
    read_sentencepiece(file, vocabulary);
  } else if (model == "gpt2") {
    read_byte_level(file, vocabulary);
  } else {
    fail_unsupported_tokenizer("the model " + in_quotes(model));
  }
  read_pieces(file, vocabulary);

  if (const auto bos = token_id(file, "bos")) vocabulary.bos = bos;
  if (const auto eos = token_id(file, "eos")) vocabulary.eos = eos;
  for (const char* role : {"eot", "eom"}) {
    if (const auto end = token_id(file, role)) vocabulary.end_tokens.push_back(*end);
  }
  vocabulary.add_bos = file.flag("tokenizer.ggml.add_bos_token").value_or(vocabulary.add_bos);

  // GGUF has no place for this flag, which Phi-3 sets on the markers of its turns.
  if (model == "llama" && file.text("general.architecture") == "phi3") {
    for (AddedToken& token : vocabulary.added_tokens) {
      token.rstrip = token.text != "<unk>" && token.text != "<s>" && token.text != "<|endoftext|>";
    }
  }
  return vocabulary;
}

}  // namespace llamarada
