#include "src/formats/tokenizer.h"

#include <algorithm>
#include <array>

#include "src/base/error.h"
#include "src/base/file.h"
#include "src/base/plain_text.h"
#include "src/formats/gguf_file.h"
#include "src/formats/model_folder.h"
#include "src/formats/reading.h"
#include "src/formats/tokenizer_parts.h"
#include "src/formats/tokenizer_settings.h"

namespace llamarada {
namespace fs = std::filesystem;
namespace {

// Tokens that end a text or a turn. Most files flag only one of theirs.
constexpr std::array<std::string_view, 9> kEndNames = {
    "</s>",       "<eos>",      "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>",
    "<|eom_id|>", "<|im_end|>", "<|end|>",       "<end_of_turn>"};

constexpr size_t kMaxFileMib = 128;  // Gemma's tokenizer.json has 32

// Finding them costs memory for each of their bytes, and time for each byte of the longest.
void limit_added_tokens(const std::vector<AddedToken>& tokens) {
  constexpr size_t kMaxBytesEach = 1024, kMaxMib = 4;
  size_t bytes = 0;
  for (const AddedToken& token : tokens) {
    bytes += token.text.size();
    if (token.text.size() > kMaxBytesEach || bytes > kMaxMib << 20) {
      fail_unsupported_tokenizer(
          formatted("an added token of over {} bytes, or {} MiB of them", kMaxBytesEach, kMaxMib));
    }
  }
}

// Checks the id of a BOS or an end token, and hides it if the file left it a plain added token.
void mark_structural(Vocabulary& vocabulary, Token id) {
  if (id < 0 || id >= std::ssize(vocabulary.pieces)) {
    fail_damaged_tokenizer(
        formatted("it names token {}, but has {}", id, vocabulary.pieces.size()));
  }
  PieceKind& kind = vocabulary.pieces[id].kind;
  if (kind == PieceKind::kUnmerged) kind = PieceKind::kControl;
}

void settle_end_tokens(Vocabulary& vocabulary) {
  std::vector<Token>& ends = vocabulary.end_tokens;
  if (vocabulary.eos) ends.push_back(*vocabulary.eos);
  for (Token id = 0; id < std::ssize(vocabulary.pieces); ++id) {
    const Piece& piece = vocabulary.pieces[id];
    if (!piece.text.starts_with('<')) continue;
    const bool is_html = piece.text == "</s>" && piece.kind != PieceKind::kControl;
    if (!is_html && std::ranges::count(kEndNames, piece.text) > 0) ends.push_back(id);
  }
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  for (const Token id : ends) mark_structural(vocabulary, id);
}

// A settings file repeats added tokens, and has the last word.
void keep_last_definitions(std::vector<AddedToken>& tokens) {
  std::ranges::reverse(tokens);
  std::ranges::stable_sort(tokens, {}, &AddedToken::id);
  tokens.erase(std::ranges::unique(tokens, {}, &AddedToken::id).begin(), tokens.end());
}

template <class Read>
Vocabulary checked(const fs::path& path, const Read& read) {
  try {
    Vocabulary vocabulary = read();
    if (vocabulary.pieces.empty()) fail_damaged_tokenizer("it has no tokens");
    limit_added_tokens(vocabulary.added_tokens);
    if (vocabulary.bos) {
      mark_structural(vocabulary, *vocabulary.bos);
    } else if (vocabulary.add_bos) {
      fail_damaged_tokenizer("it adds a BOS, but has none");
    }
    settle_end_tokens(vocabulary);
    return vocabulary;
  } catch (const TokenizerFault& fault) {
    fail("{}: {}", path.string(), fault.what());
  }
}

bool is_json(std::string_view file) {
  const size_t start = file.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return start != std::string_view::npos && file[start] == '{';
}

Vocabulary read_by_content(const MappedFile& mapped) {
  const std::string_view file = mapped.text();
  refuse_stand_in(mapped);
  limit_size(mapped, kMaxFileMib, "a tokenizer");
  if (file.starts_with("IQ== 0")) fail_unsupported_tokenizer("the tiktoken file format");
  // tokenizer.bin opens with a small 32-bit length, and tokenizer.model with a piece and its text.
  if (file.size() >= 4 && file[2] == 0 && file[3] == 0) return read_tokenizer_bin(file);
  refuse_wide_text(file.substr(0, 2), mapped.path().string());
  const bool is_model = file.size() >= 3 && file[0] == '\n' && file[2] == '\n' && !is_json(file);
  if (!is_model && !is_json(file)) {
    fail("{} is no tokenizer; give a tokenizer.json, tokenizer.model, tokenizer.bin or GGUF",
         mapped.path().string());
  }
  Vocabulary vocabulary = is_model ? read_tokenizer_model(file) : read_tokenizer_json(mapped);
  TokenizerSettings(mapped.path().parent_path()).apply(vocabulary);
  keep_last_definitions(vocabulary.added_tokens);
  return vocabulary;
}

fs::path tokenizer_in(const fs::path& folder) {
  fs::path file = first_file_in(folder, {"tokenizer.json", "tokenizer.model", "tokenizer.bin"});
  if (!file.empty()) return file;
  if (file_in(folder, "vocab.json")) {
    fail("{}: vocab.json with merges.txt is not supported; add the model's tokenizer.json",
         folder.string());
  }
  fail("{} has no tokenizer.json, tokenizer.model or tokenizer.bin; name a tokenizer with -z",
       folder.string());
}

}  // namespace

Vocabulary read_vocabulary(const fs::path& path) {
  std::error_code reported_by_mapping;
  const MappedFile file(fs::is_directory(path, reported_by_mapping) ? tokenizer_in(path) : path);
  if (is_gguf(file.bytes())) return read_vocabulary(GgufFile(file.path()));
  return checked(file.path(), [&] { return read_by_content(file); });
}

bool has_vocabulary(const GgufFile& file) { return file.has("tokenizer.ggml.tokens"); }

Vocabulary read_vocabulary(const GgufFile& file) {
  if (!has_vocabulary(file)) {
    fail("{} holds no tokenizer; name one with -z", file.path().string());
  }
  return checked(file.path(), [&] { return read_tokenizer_gguf(file); });
}

}  // namespace llamarada
