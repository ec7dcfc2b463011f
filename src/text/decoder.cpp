#include "src/text/decoder.h"

#include <algorithm>

#include "src/text/unicode.h"

namespace llamarada {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

// Whether more bytes could make `start` one character. Every lead byte accepts 0x80 or 0xBF next.
bool may_be_completed(std::string_view start) {
  return std::ranges::any_of(std::initializer_list<char>{'\x80', '\xBF'}, [&](char filler) {
    return first_character(std::string(start).append(3, filler)).size > start.size();
  });
}

}  // namespace

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, bool starts_text)
    : tokenizer_(&tokenizer), at_start_(starts_text) {}

std::string StreamDecoder::push(Token token) {
  const Piece& piece = tokenizer_->piece(token);
  const Vocabulary& vocabulary = tokenizer_->vocabulary();
  if (piece.kind == PieceKind::kControl || piece.text.empty()) return {};
  const bool drop_space =
      at_start_ && vocabulary.space_prefix != SpacePrefix::kNone && piece.text.front() == ' ';
  at_start_ = false;
  unfinished_.append(piece.text, drop_space ? 1 : 0);

  std::string out;
  std::string_view rest = unfinished_;
  while (true) {
    const size_t valid = valid_utf8_prefix(rest);
    out += rest.substr(0, valid);
    rest.remove_prefix(valid);
    // As Unicode advises, the longest beginning of a character is replaced as one.
    size_t begun = 0;
    while (begun < rest.size() && may_be_completed(rest.substr(0, begun + 1))) ++begun;
    if (begun == rest.size()) break;
    out += kReplacement;
    rest.remove_prefix(std::max<size_t>(begun, 1));
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return out;
}

std::string StreamDecoder::flush() {
  std::string out(unfinished_.empty() ? "" : kReplacement);
  unfinished_.clear();
  return out;
}

std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  StreamDecoder decoder(tokenizer);
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  return text + decoder.flush();
}

}  // namespace llamarada
