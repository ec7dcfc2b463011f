// The readers behind read_vocabulary(), and what they share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "src/base/error.h"
#include "src/base/file.h"
#include "src/formats/json_view.h"
#include "src/formats/tokenizer.h"

namespace llamarada {

constexpr size_t kMaxTokens = 1 << 22, kMaxAddedTokens = 1 << 18;

Vocabulary read_tokenizer_bin(std::string_view file);
Vocabulary read_tokenizer_json(const MappedFile& file);
Vocabulary read_tokenizer_model(std::string_view file);
Vocabulary read_tokenizer_gguf(const GgufFile& file);

// An Error that read_vocabulary() has yet to put the file's name to.
class TokenizerFault : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void fail_damaged_tokenizer(std::string_view cause);
[[noreturn]] void fail_unsupported_tokenizer(std::string_view feature);
[[noreturn]] void refuse_tokenizer_setting(const JsonView& setting);

void limit_tokens(size_t count);  // fails past kMaxTokens, which also bounds the merges
// Ids may have gaps, but not so wide that a small file could ask for much memory.
Token checked_id(uint64_t id, size_t n_listed);

// Appends the next id, with a type as SentencePiece and GGUF number them. The alphabet must be set.
void append_piece(Vocabulary& vocabulary, std::string_view spelling, float score, int64_t type);

// Makes an id, old or new, a token that is cut out of the text whole.
void add_token(Vocabulary& vocabulary, AddedToken token, bool control);
// The same, from an object as Hugging Face's files write it.
void read_added_token(const JsonView& entry, Token id, Vocabulary& vocabulary);

// Grows the vocabulary, by empty pieces, until it has this id.
Piece& piece_at(Vocabulary& vocabulary, Token id);

// The piece for a file's spelling; unmerged if no text could be spelled so.
Piece spelled_piece(std::string_view spelling, Alphabet alphabet);
std::optional<char> byte_piece(std::string_view spelling);  // `<0x0A>`

void append_merge(Vocabulary& vocabulary, std::string_view left, std::string_view right);
std::pair<std::string_view, std::string_view> split_merge(std::string_view merge);  // at its space

constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace llamarada
