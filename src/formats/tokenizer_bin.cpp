// The tokenizer.bin of llama2.c and llama3.c: the longest piece's length, then for each id a score,
// a length and the bytes. Nothing else is recorded, so the rest follows from the first pieces.
#include <cmath>
#include <cstring>
#include <utility>

#include "src/base/format.h"
#include "src/formats/tokenizer_parts.h"

namespace llamarada {
namespace {

std::vector<Piece> read_pieces(std::string_view file) {
  std::vector<Piece> pieces;
  const auto take = [&](size_t size) {
    if (size > file.size()) {
      fail_damaged_tokenizer(formatted("it ends inside token {}", pieces.size()));
    }
    return std::exchange(file, file.substr(size)).substr(0, size);
  };
  take(sizeof(uint32_t));
  while (!file.empty()) {
    limit_tokens(pieces.size() + 1);
    struct {
      float score;
      uint32_t size;
    } head{};
    std::memcpy(&head, take(sizeof head).data(), sizeof head);
    if (std::isnan(head.score)) {
      fail_damaged_tokenizer(formatted("token {} has no score", pieces.size()));
    }
    pieces.push_back({.text = std::string(take(head.size)), .score = head.score});
  }
  return pieces;
}

Vocabulary llama2_vocabulary(std::vector<Piece> pieces) {
  constexpr int kFirstByte = 3;
  Vocabulary vocabulary;
  vocabulary.pieces = std::move(pieces);
  vocabulary.alphabet = Alphabet::kCharacters;
  vocabulary.space_prefix = SpacePrefix::kEach;
  for (int byte = 0; byte < 256; ++byte) {
    const Token id = kFirstByte + byte;
    if (id >= std::ssize(vocabulary.pieces) ||
        byte_piece(vocabulary.pieces[id].text) != static_cast<char>(byte)) {
      fail_damaged_tokenizer(formatted("token {} should be <0x{:02X}>", id, byte));
    }
    vocabulary.pieces[id] = {.text = {static_cast<char>(byte)}, .kind = PieceKind::kByte};
  }
  add_token(vocabulary, {.text = "<unk>", .id = 0}, /*control=*/true);
  add_token(vocabulary, {.text = "<s>", .id = 1}, /*control=*/true);
  add_token(vocabulary, {.text = "</s>", .id = 2}, /*control=*/true);
  vocabulary.unknown = 0;
  vocabulary.bos = 1;
  vocabulary.eos = 2;
  vocabulary.add_bos = true;
  return vocabulary;
}

Vocabulary llama3_vocabulary(std::vector<Piece> pieces) {
  constexpr Token kFirstControl = 128000;
  constexpr Token kSize = 128256;
  if (pieces.size() != kSize) {
    fail_damaged_tokenizer(formatted("{} tokens, where Llama 3 has {}", pieces.size(), kSize));
  }
  Vocabulary vocabulary;
  vocabulary.pieces = std::move(pieces);
  for (Piece& piece : vocabulary.pieces) piece.score = -piece.score;  // the file holds ranks
  for (Token id = kFirstControl; id < kSize; ++id) {
    add_token(vocabulary, {.text = vocabulary.pieces[id].text, .id = id}, /*control=*/true);
  }
  vocabulary.split_patterns = {kLlama3Pattern};
  vocabulary.whole_words = true;
  vocabulary.bos = kFirstControl;
  vocabulary.eos = kFirstControl + 1;
  vocabulary.add_bos = true;
  return vocabulary;
}

}  // namespace

Vocabulary read_tokenizer_bin(std::string_view file) {
  std::vector<Piece> pieces = read_pieces(file);
  const bool is_llama3 = !pieces.empty() && pieces.front().text == "!";
  Vocabulary vocabulary = (is_llama3 ? llama3_vocabulary : llama2_vocabulary)(std::move(pieces));
  vocabulary.literal_prompts = true;
  return vocabulary;
}

}  // namespace llamarada
