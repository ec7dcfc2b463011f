// What every tokenizer file is read into.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "src/base/token.h"

namespace llamarada {

enum class PieceKind : uint8_t {
  kNormal,    // text that merging may produce
  kUnmerged,  // text that merging never produces: an added token, a spare id
  kByte,      // one byte of a character that has no piece
  kControl,   // structure, such as the end of a turn; never shown, never read from plain text
};

struct Piece {
  // The bytes that the token stands for, free of the file's spelling (U+2581 for a space, `<0x0A>`,
  // GPT-2's printable bytes). For a control token, its name.
  std::string text;
  float score = 0;  // orders merges where the file lists none: highest first
  PieceKind kind = PieceKind::kNormal;
};

// Joins two neighbours that together spell `text`.
struct Merge {
  std::string text;
  uint32_t left_size = 0;  // bytes
};

// A string that is cut out of the text, as one token, before any merging.
struct AddedToken {
  std::string text;
  Token id = 0;
  bool lstrip = false;      // swallows the white space before it
  bool rstrip = false;      // and after it
  bool normalized = false;  // is looked for after normalisation
};

// Where merging starts from.
enum class Alphabet : uint8_t {
  kBytes,       // GPT-2, Llama 3, Qwen
  kCharacters,  // SentencePiece, in which U+2581 is a space
};

// Which stretches of text between added tokens get a space in front.
enum class SpacePrefix : uint8_t { kNone, kEach, kEachIfMissing, kFirstIfMissing };

struct Vocabulary {
  std::vector<Piece> pieces;  // by id
  std::vector<AddedToken> added_tokens;
  std::optional<std::vector<Merge>> merges;  // earliest first; without a list, scores decide

  Alphabet alphabet = Alphabet::kBytes;
  bool nfc = false;
  SpacePrefix space_prefix = SpacePrefix::kNone;
  std::vector<std::string> split_patterns;  // each cuts the words of the one before
  bool whole_words = false;                 // a word that is a piece skips merging
  bool fuse_unknown = true;                 // a run of unknown characters is one token
  bool literal_prompts = false;             // by custom, a raw prompt cannot name control tokens

  std::optional<Token> bos;
  std::optional<Token> eos;
  std::optional<Token> unknown;
  bool add_bos = false;
  std::vector<Token> end_tokens;  // all that end a text or a turn
};

}  // namespace llamarada
