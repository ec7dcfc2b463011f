// Text to token ids, for every kind of vocabulary. src/text/decoder.h goes the other way.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "src/base/token.h"
#include "src/text/vocabulary.h"

namespace llamarada {

// Part of a text. Only a trusted part, such as a chat template's own, may spell control tokens.
struct Segment {
  std::string_view text;
  bool trusted = false;
};

// Takes any bytes, valid UTF-8 or not. Immutable, so threads may share one, and cheap to copy.
class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);

  // None of these three adds BOS.
  std::vector<Token> encode(std::string_view text) const;  // control tokens stay text
  std::vector<Token> encode_trusted(std::string_view text) const;
  // The ids of the joined text, so merges cross the seams.
  std::vector<Token> encode(std::span<const Segment> segments) const;
  // A line for the user if encoding leaves bytes of `text` out, for want of a token; else empty.
  std::string omissions(std::string_view text) const;

  // `tokens` led by one BOS, if the model expects it and it is not there yet.
  std::vector<Token> with_bos(std::vector<Token> tokens) const;

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  int size() const { return static_cast<int>(vocabulary_->pieces.size()); }
  const Piece& piece(Token token) const;  // fails on an id outside the vocabulary

 private:
  class Pipeline;

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace llamarada
