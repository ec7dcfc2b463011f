#include "src/text/tokenizer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "src/base/error.h"
#include "src/text/added_tokens.h"
#include "src/text/bpe.h"
#include "src/text/splitter.h"
#include "src/text/unicode.h"

namespace llamarada {

PromptTooLong::PromptTooLong(size_t fewest_tokens, size_t context)
    : Error(formatted("the prompt has at least {} tokens and the context holds {}; shorten it or "
                      "use a larger context",
                      fewest_tokens, context)),
      fewest_tokens_(fewest_tokens) {}

// The stages, in Hugging Face's order: cut out added tokens, normalise, cut out the added tokens
// that are looked for in normal form, split into words, merge.
class Tokenizer::Pipeline {
 public:
  explicit Pipeline(const Vocabulary& vocabulary) : vocabulary_(vocabulary), table_(vocabulary) {
    for (const std::string& pattern : vocabulary.split_patterns) splitters_.emplace_back(pattern);
    for (AddedToken token : vocabulary.added_tokens) {
      // Trust is known byte by byte only in the raw text, so control tokens are always found there.
      const bool control = vocabulary.pieces.at(token.id).kind == PieceKind::kControl;
      const bool normalized = token.normalized && !control;
      if (normalized) token.text = normalize(token.text);
      (normalized ? normalized_tokens_ : raw_tokens_).add(token, control);
    }
  }

  std::vector<Token> encode(std::string_view text, const std::vector<bool>& trusted,
                            size_t context) const {
    if (text.size() > kMaxTextBytes) {
      fail("a text of {} bytes is over the tokenizer's limit of {}; shorten it", text.size(),
           kMaxTextBytes);
    }
    std::vector<Token> tokens;
    WordEncoder encoder(vocabulary_, table_, tokens);
    for (const auto& raw : raw_tokens_.cut(text, trusted)) {
      const std::string normal = normalize(raw.text);
      for (const auto& stretch : normalized_tokens_.cut(normal)) {
        if (context != kAnyLength && text.size() > kAlwaysCountedBytes) {
          const size_t fewest = tokens.size() + table_.fewest_tokens(stretch.text);
          if (fewest > context) throw PromptTooLong(fewest, context);
        }
        encode_words(stretch.text, /*first=*/tokens.empty(), encoder);
        if (stretch.token) tokens.push_back(*stretch.token);
      }
      if (raw.token) tokens.push_back(*raw.token);
    }
    return tokens;
  }

  const MergeTable& table() const { return table_; }

 private:
  static constexpr size_t kMaxTextBytes = 1 << 30;  // offsets have 32 bits, and NFC may triple it
  static constexpr size_t kAlwaysCountedBytes = 1 << 18;  // an exact count takes under 0.1 s

  std::string normalize(std::string_view text) const {
    std::string normal = vocabulary_.nfc ? to_nfc(text) : std::string(text);
    if (vocabulary_.alphabet == Alphabet::kCharacters) normal = with_plain_spaces(normal);
    if (vocabulary_.space_prefix == SpacePrefix::kEach && !normal.empty()) normal.insert(0, 1, ' ');
    return normal;
  }

  void encode_words(std::string_view text, bool first, WordEncoder& encoder) const {
    if (text.empty()) return;
    const SpacePrefix prefix = vocabulary_.space_prefix;
    std::string prefixed;
    if (text.front() != ' ' && (prefix == SpacePrefix::kEachIfMissing ||
                                (prefix == SpacePrefix::kFirstIfMissing && first))) {
      text = prefixed.append(" ").append(text);
    }
    std::vector<std::string_view> words = {text};
    for (const Splitter& splitter : splitters_) splitter.split(words);
    for (const std::string_view word : words) encoder.encode(word);
  }

  const Vocabulary& vocabulary_;
  MergeTable table_;
  std::vector<Splitter> splitters_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
};

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : vocabulary_(std::make_shared<const Vocabulary>(std::move(vocabulary))),
      pipeline_(std::make_shared<const Pipeline>(*vocabulary_)) {}

std::vector<Token> Tokenizer::encode(std::string_view text, size_t context) const {
  return pipeline_->encode(text, {}, context);
}

std::vector<Token> Tokenizer::encode_trusted(std::string_view text, size_t context) const {
  return pipeline_->encode(text, std::vector<bool>(text.size(), true), context);
}

std::vector<Token> Tokenizer::encode(std::span<const Segment> segments, size_t context) const {
  std::string text;
  std::vector<bool> trusted;
  for (const Segment& segment : segments) {
    text += segment.text;
    trusted.resize(text.size(), segment.trusted);
  }
  return pipeline_->encode(text, trusted, context);
}

std::string Tokenizer::omissions(std::string_view text) const {
  const auto is_left_out = [&](char byte) { return pipeline_->table().leaves_out(byte); };
  const auto first = std::ranges::find_if(text, is_left_out);
  if (first == text.end()) return {};
  return formatted(
      "the tokenizer has no token for {} of the text's bytes, first 0x{:02X} at offset {}, so the "
      "model does not see them",
      std::ranges::count_if(text, is_left_out), static_cast<uint8_t>(*first), first - text.begin());
}

std::vector<Token> Tokenizer::with_bos(std::vector<Token> tokens) const {
  const std::optional<Token> bos = vocabulary_->bos;
  if (vocabulary_->add_bos && bos && (tokens.empty() || tokens.front() != *bos)) {
    tokens.insert(tokens.begin(), *bos);
  }
  return tokens;
}

const Piece& Tokenizer::piece(Token token) const {
  if (token < 0 || token >= size()) {
    fail("token {} is outside the tokenizer's {} ids; use the model's own tokenizer", token,
         size());
  }
  return vocabulary_->pieces[token];
}

}  // namespace llamarada
