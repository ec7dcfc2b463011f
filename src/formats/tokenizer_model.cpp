// SentencePiece's tokenizer.model, a protocol buffer. Field numbers are those of its
// sentencepiece_model.proto.
#include <bit>
#include <cstring>
#include <utility>

#include "src/formats/tokenizer_parts.h"

namespace llamarada {
namespace {

// The fields of one message, in order.
class Message {
 public:
  explicit Message(std::string_view wire) {
    while (!wire.empty()) {
      limit_tokens(fields_.size());  // each piece is a field
      const uint64_t tag = take_varint(wire);
      Field& field = fields_.emplace_back(Field{.number = tag >> 3, .value = 0, .bytes = {}});
      const uint64_t encoding = tag & 7;
      if (encoding == 0) {
        field.value = take_varint(wire);
      } else if (encoding == 2) {
        field.bytes = take(wire, take_varint(wire));
      } else if (encoding == 1 || encoding == 5) {
        const size_t size = encoding == 1 ? 8 : 4;
        std::memcpy(&field.value, take(wire, size).data(), size);
      } else {
        fail_damaged_tokenizer("a field has an unknown encoding");
      }
    }
  }

  int32_t number(uint64_t field_number, int32_t absent) const {
    for (const Field& field : fields_) {
      if (field.number == field_number) absent = static_cast<int32_t>(field.value);
    }
    return absent;
  }

  std::vector<std::string_view> all(uint64_t field_number) const {
    std::vector<std::string_view> found;
    for (const Field& field : fields_) {
      if (field.number == field_number) found.push_back(field.bytes);
    }
    return found;
  }

  std::string_view bytes(uint64_t field_number) const {
    const std::vector<std::string_view> found = all(field_number);
    return found.empty() ? std::string_view() : found.back();
  }

 private:
  struct Field {
    uint64_t number;
    uint64_t value;
    std::string_view bytes;
  };

  static std::string_view take(std::string_view& wire, uint64_t size) {
    if (size > wire.size()) fail_damaged_tokenizer("it ends inside a field");
    return std::exchange(wire, wire.substr(size)).substr(0, size);
  }

  static uint64_t take_varint(std::string_view& wire) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(wire, 1).front());
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    fail_damaged_tokenizer("a number is too long");
  }

  std::vector<Field> fields_;
};

constexpr int kPieces = 1, kTrainer = 2, kNormalizer = 3;                     // of the model
constexpr int kText = 1, kScore = 2, kType = 3;                               // of a piece
constexpr int kAlgorithm = 3, kSpaceAsSuffix = 24, kBosId = 41, kEosId = 42;  // of the trainer
constexpr int kCharacterMap = 2, kAddPrefix = 3, kCollapseSpaces = 4;         // of the normalizer
constexpr int kBpeAlgorithm = 2;

}  // namespace

Vocabulary read_tokenizer_model(std::string_view file) {
  const Message model(file);
  if (model.all(kNormalizer).empty()) fail_damaged_tokenizer("it ends before its settings");
  const Message trainer(model.bytes(kTrainer));
  const Message normalizer(model.bytes(kNormalizer));
  if (trainer.number(kAlgorithm, 0) != kBpeAlgorithm) {
    fail_unsupported_tokenizer("a SentencePiece algorithm other than BPE, such as Unigram");
  }
  if (trainer.number(kSpaceAsSuffix, 0) != 0) {
    fail_unsupported_tokenizer("treat_whitespace_as_suffix");
  }
  if (!normalizer.bytes(kCharacterMap).empty()) fail_unsupported_tokenizer("precompiled_charsmap");
  if (normalizer.number(kCollapseSpaces, 1) != 0) {
    fail_unsupported_tokenizer("remove_extra_whitespaces");
  }

  Vocabulary vocabulary;
  vocabulary.alphabet = Alphabet::kCharacters;
  if (normalizer.number(kAddPrefix, 1) != 0) vocabulary.space_prefix = SpacePrefix::kEach;
  for (const std::string_view wire : model.all(kPieces)) {
    const Message piece(wire);
    append_piece(vocabulary, piece.bytes(kText), std::bit_cast<float>(piece.number(kScore, 0)),
                 piece.number(kType, 1));
  }
  if (const Token bos = trainer.number(kBosId, 1); bos >= 0) vocabulary.bos = bos;
  if (const Token eos = trainer.number(kEosId, 2); eos >= 0) vocabulary.eos = eos;
  vocabulary.add_bos = vocabulary.bos.has_value();
  return vocabulary;
}

}  // namespace llamarada
