// Text to token ids, for every kind of vocabulary. src/text/decoder.h goes the other way.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "src/base/error.h"
#include "src/base/token.h"
#include "src/text/vocabulary.h"

namespace llamarada {

// Part of a text. Only a trusted part, such as a chat template's own, may spell control tokens.
struct Segment {
  std::string_view text;
  bool trusted = false;
};

// A prompt that was seen not to fit before all the work of encoding it was done.
class PromptTooLong : public Error {
 public:
  PromptTooLong(size_t fewest_tokens, size_t context);
  size_t fewest_tokens() const { return fewest_tokens_; }

 private:
  size_t fewest_tokens_;
};

constexpr size_t kAnyLength = SIZE_MAX;

// Takes any bytes, valid UTF-8 or not. Immutable, so threads may share one, and cheap to copy.
class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);

  // None of these three adds BOS. A long text that cannot fit `context` tokens may throw
  // PromptTooLong, which saves time; the caller still has to check what is returned.
  // Names of control tokens stay text in the first, and become those tokens in the second.
  std::vector<Token> encode(std::string_view text, size_t context = kAnyLength) const;
  std::vector<Token> encode_trusted(std::string_view text, size_t context = kAnyLength) const;
  // The ids of the joined text, so merges cross the seams.
  std::vector<Token> encode(std::span<const Segment> segments, size_t context = kAnyLength) const;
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
