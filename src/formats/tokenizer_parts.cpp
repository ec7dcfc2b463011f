#include "src/formats/tokenizer_parts.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "src/base/error.h"
#include "src/text/unicode.h"

namespace llamarada {
namespace {

enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// GPT-2 spells the printable bytes of Latin-1 as themselves, and the other 68 as U+0100 onwards.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : spare++] = static_cast<int16_t>(byte);
  }
  return bytes;
}();

// Appends the bytes that a spelling stands for. False if no text could be spelled so.
bool append_bytes(std::string_view spelling, Alphabet alphabet, std::string& bytes) {
  if (alphabet == Alphabet::kCharacters) {
    bytes += with_plain_spaces(spelling);
    return spelling.find(' ') == std::string_view::npos;
  }
  while (!spelling.empty()) {
    const auto [code, size] = first_character(spelling);
    if (code < 0 || code >= std::ssize(kByteOfCharacter) || kByteOfCharacter[code] < 0)
      return false;
    bytes += static_cast<char>(kByteOfCharacter[code]);
    spelling.remove_prefix(size);
  }
  return true;
}

// Some models leave their turn markers unflagged, such as DeepSeek's `<｜User｜>`, and Phi-3
// its `</s>`. That is SentencePiece's end only at id 2: in Gemma it closes an HTML tag.
bool looks_like_control(const AddedToken& token) {
  const std::string_view text = token.text;
  return (text.starts_with("<|") && text.ends_with("|>")) ||
         (text.starts_with("<｜") && text.ends_with("｜>")) || (text == "</s>" && token.id == 2) ||
         text == "<start_of_turn>" || text == "<end_of_turn>";
}

}  // namespace

void fail_damaged_tokenizer(std::string_view cause) {
  throw TokenizerFault(formatted("the tokenizer is damaged ({}); download it again", cause));
}

void fail_unsupported_tokenizer(std::string_view feature) {
  throw TokenizerFault(formatted(
      "the tokenizer needs {}, which is not supported; name another tokenizer file with -z",
      feature));
}

void refuse_tokenizer_setting(const JsonView& setting) {
  setting.refuse("which is not supported; name another tokenizer file with -z");
}

Token checked_id(uint64_t id, size_t n_listed) {
  constexpr size_t kMaxGaps = 1 << 16;
  if (id >= std::min(n_listed + kMaxGaps, kMaxTokens)) {
    fail_damaged_tokenizer(formatted("token id {} in a list of {}", id, n_listed));
  }
  return static_cast<Token>(id);
}

void limit_tokens(size_t count) {
  if (count > kMaxTokens)
    fail_unsupported_tokenizer(formatted("more than {} tokens or merges", kMaxTokens));
}

Piece& piece_at(Vocabulary& vocabulary, Token id) {
  if (id >= std::ssize(vocabulary.pieces)) {
    vocabulary.pieces.resize(id + 1, {.text = {}, .kind = PieceKind::kUnmerged});
  }
  return vocabulary.pieces[id];
}

Piece spelled_piece(std::string_view spelling, Alphabet alphabet) {
  Piece piece;
  if (append_bytes(spelling, alphabet, piece.text)) return piece;
  return {.text = std::string(spelling), .kind = PieceKind::kUnmerged};
}

std::optional<char> byte_piece(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) {
    return std::nullopt;
  }
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5])
    return std::nullopt;
  return static_cast<char>(byte);
}

void append_piece(Vocabulary& vocabulary, std::string_view spelling, float score, int64_t type) {
  limit_tokens(vocabulary.pieces.size() + 1);
  const auto id = static_cast<Token>(vocabulary.pieces.size());
  if (type < static_cast<int>(TokenType::kNormal) || type > static_cast<int>(TokenType::kByte)) {
    fail_damaged_tokenizer(formatted("token {} has type {}", id, type));
  }
  if (std::isnan(score)) fail_damaged_tokenizer(formatted("token {} has no score", id));
  const auto token_type = static_cast<TokenType>(type);
  Piece& piece = vocabulary.pieces.emplace_back(spelled_piece(spelling, vocabulary.alphabet));
  piece.score = score;
  if (token_type != TokenType::kNormal) piece.kind = PieceKind::kUnmerged;

  if (token_type == TokenType::kByte) {
    const std::optional<char> byte = byte_piece(spelling);
    if (!byte) fail_damaged_tokenizer(formatted("token {} is not spelled as a byte", id));
    piece = {.text = std::string(1, *byte), .kind = PieceKind::kByte};
  } else if (token_type != TokenType::kNormal && token_type != TokenType::kUnused) {
    if (token_type == TokenType::kUnknown && !vocabulary.unknown) vocabulary.unknown = id;
    add_token(vocabulary, {.text = std::string(spelling), .id = id},
              token_type != TokenType::kUserDefined);
  }
}

void add_token(Vocabulary& vocabulary, AddedToken token, bool control) {
  Piece& piece = piece_at(vocabulary, token.id);
  if (control || looks_like_control(token)) {
    piece = {.text = token.text, .kind = PieceKind::kControl};
  } else if (piece.kind == PieceKind::kUnmerged) {
    const bool has_markers = vocabulary.alphabet == Alphabet::kCharacters;
    piece.text = has_markers ? with_plain_spaces(token.text) : token.text;
  }
  // SentencePiece looks for its own in normalised text, where Gemma's `▁▁` is two spaces.
  if (vocabulary.alphabet == Alphabet::kCharacters && !vocabulary.merges &&
      vocabulary.space_prefix == SpacePrefix::kNone) {
    token.normalized = true;
  }
  vocabulary.added_tokens.push_back(std::move(token));
}

void read_added_token(const JsonView& entry, Token id, Vocabulary& vocabulary) {
  if (entry["single_word"].flag_or(false)) refuse_tokenizer_setting(entry["single_word"]);
  add_token(vocabulary,
            {.text = std::string(entry["content"].text()),
             .id = id,
             .lstrip = entry["lstrip"].flag_or(false),
             .rstrip = entry["rstrip"].flag_or(false),
             .normalized = entry["normalized"].flag_or(false)},
            entry["special"].flag_or(false));
}

void append_merge(Vocabulary& vocabulary, std::string_view left, std::string_view right) {
  Merge merge;
  const bool left_spelled = append_bytes(left, vocabulary.alphabet, merge.text);
  merge.left_size = merge.text.size();
  if (!left_spelled || !append_bytes(right, vocabulary.alphabet, merge.text)) {
    if (vocabulary.alphabet == Alphabet::kCharacters) return;  // no text keeps a plain space
    fail_damaged_tokenizer("a merge is not spelled in bytes");
  }
  if (!vocabulary.merges) vocabulary.merges.emplace();
  vocabulary.merges->push_back(std::move(merge));
}

std::pair<std::string_view, std::string_view> split_merge(std::string_view merge) {
  const size_t space = merge.find(' ', 1);
  if (space == std::string_view::npos) fail_damaged_tokenizer("a merge is not two pieces");
  return {merge.substr(0, space), merge.substr(space + 1)};
}

}  // namespace llamarada
