#include "src/text/bpe.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>
#include <unordered_set>

#include "src/base/error.h"
#include "src/text/unicode.h"

namespace llamarada {
namespace {

uint32_t hash_of(std::string_view text) { return std::hash<std::string_view>{}(text); }

// Falls as the score rises. A float's bits order its magnitude.
uint32_t order_of(float score) {
  constexpr uint32_t kZero = 1U << 31;
  const auto magnitude = std::bit_cast<uint32_t>(std::abs(score));
  return score > 0 ? kZero - magnitude : kZero + magnitude;
}

}  // namespace

MergeTable::MergeTable(const Vocabulary& vocabulary)
    : vocabulary_(vocabulary), slots_(std::bit_ceil(2 * vocabulary.pieces.size() + 1)) {
  byte_tokens_.fill(kNone);
  for (Token token = 0; token < std::ssize(vocabulary.pieces); ++token) index_piece(token);
  if (!vocabulary.merges) return;

  std::unordered_set<std::string> never_merged;
  for (const Piece& piece : vocabulary.pieces) {
    if (piece.kind != PieceKind::kNormal) never_merged.insert(with_plain_spaces(piece.text));
  }
  first_recipe_.assign(vocabulary.pieces.size(), kNone);
  recipes_.resize(vocabulary.merges->size());
  for (int32_t rank = 0; rank < std::ssize(recipes_); ++rank) {
    const Merge& merge = (*vocabulary.merges)[rank];
    const Token token = find(merge.text);
    if (token == kNone) {
      if (never_merged.contains(merge.text)) continue;
      fail("the tokenizer is damaged (merge {} makes no token); download it again", rank);
    }
    // A repeated merge replaces the earlier one, so a token has no more recipes than bytes.
    int32_t* link = &first_recipe_[token];
    while (*link != kNone && recipes_[*link].left_size != merge.left_size) {
      link = &recipes_[*link].next;
    }
    recipes_[rank] = {.left_size = merge.left_size,
                      .next = *link == kNone ? kNone : recipes_[*link].next};
    *link = rank;
  }
}

void MergeTable::index_piece(Token token) {
  const auto& [text, score, kind] = vocabulary_.pieces[token];
  const PieceKind byte_kind =
      vocabulary_.alphabet == Alphabet::kBytes ? PieceKind::kNormal : PieceKind::kByte;
  if (kind == byte_kind && text.size() == 1) byte_tokens_[static_cast<uint8_t>(text[0])] = token;
  if (kind != PieceKind::kNormal) return;
  Slot& slot = slots_[slot_of(text)];
  if (slot.token == kNone) slot = {.hash = hash_of(text), .token = token};
  longest_piece_ = std::max(longest_piece_, text.size());
  for (size_t at = 1; at < text.size(); ++at)
    byte_pairs_[pair_index(text[at - 1], text[at])] = true;
}

size_t MergeTable::fewest_tokens(std::string_view text) const {
  size_t count = 0, room = 0;  // bytes that the last token could still take
  char previous = 0;
  for (const char byte : text) {
    if (byte_token(byte) == kNone) {
      // It may be left out, or be part of an unknown token of any length. Either is free.
      room = SIZE_MAX;
    } else if (room == SIZE_MAX) {
      room = longest_piece_;
    } else if (room > 0 && may_join(previous, byte)) {
      --room;
    } else {
      ++count;
      room = longest_piece_ - 1;
    }
    previous = byte;
  }
  return count;
}

size_t MergeTable::slot_of(std::string_view text) const {
  const uint32_t hash = hash_of(text);
  for (size_t probe = hash;; ++probe) {
    const size_t index = probe & (slots_.size() - 1);
    const Slot& slot = slots_[index];
    if (slot.token == kNone) return index;
    if (slot.hash == hash && vocabulary_.pieces[slot.token].text == text) return index;
  }
}

MergeTable::Joined MergeTable::join(std::string_view text, uint32_t left_size) const {
  const Token token = find(text);
  if (token == kNone) return {};
  if (!vocabulary_.merges)
    return {.token = token, .order = order_of(vocabulary_.pieces[token].score)};
  for (int32_t rank = first_recipe_[token]; rank != kNone; rank = recipes_[rank].next) {
    if (recipes_[rank].left_size == left_size) {
      return {.token = token, .order = static_cast<uint32_t>(rank)};
    }
  }
  return {};
}

void WordEncoder::encode(std::string_view word) {
  if (const Token whole = vocabulary_.whole_words ? table_.find(word) : MergeTable::kNone;
      whole != MergeTable::kNone) {
    tokens_.push_back(whole);
    return;
  }
  std::string spellable;
  const auto is_missing = [&](char byte) { return table_.leaves_out(byte); };
  if (std::ranges::any_of(word, is_missing)) {
    if (valid_utf8_prefix(word) < word.size()) {
      fail("the text is not UTF-8, and the tokenizer has no token for its bytes; convert it");
    }
    spellable = word;
    std::erase_if(spellable, is_missing);
    word = spellable;
  }
  // SentencePiece makes one word of the whole text. Cutting it where no merge can cross changes
  // nothing, and keeps the heap small.
  for (size_t start = 0, at = 0; at < word.size();) {
    at += symbol_size(word.substr(at));
    if (at < word.size() && table_.may_join(word[at - 1], word[at])) continue;
    merge(word.substr(start, at - start));
    start = at;
  }
}

uint32_t WordEncoder::symbol_size(std::string_view text) const {
  return vocabulary_.alphabet == Alphabet::kBytes ? 1 : first_character(text).size;
}

void WordEncoder::merge(std::string_view run) {
  symbols_.resize(std::max(symbols_.size(), run.size()));
  for (uint32_t start = 0, previous = 0; start < run.size();) {
    const uint32_t end = start + symbol_size(run.substr(start));
    symbols_[start] = {
        .previous = previous, .end = end, .token = MergeTable::kNone, .with_next = {}};
    if (start > 0) propose(run, previous);
    previous = start;
    start = end;
  }

  while (!queue_.empty()) {
    const auto order = static_cast<uint32_t>(queue_.top() >> 32);
    const auto start = static_cast<uint32_t>(queue_.top());
    queue_.pop();
    Symbol& left = symbols_[start];
    // Either side may have merged elsewhere since this was queued.
    if (left.with_next.token == MergeTable::kNone || left.with_next.order != order) continue;
    Symbol& right = symbols_[left.end];
    left.token = left.with_next.token;
    left.end = right.end;
    left.with_next = right.with_next = {};
    if (start > 0) propose(run, left.previous);
    if (left.end < run.size()) {
      symbols_[left.end].previous = start;
      propose(run, start);
    }
  }

  for (uint32_t start = 0; start < run.size(); start = symbols_[start].end) {
    const std::string_view text = run.substr(start, symbols_[start].end - start);
    Token token = symbols_[start].token;
    if (token == MergeTable::kNone) token = table_.find(text);
    if (token == MergeTable::kNone) {
      emit_missing(text);
    } else {
      tokens_.push_back(token);
    }
  }
}

// Queues the merge of the symbol at `start` with the next.
void WordEncoder::propose(std::string_view run, uint32_t start) {
  Symbol& left = symbols_[start];
  left.with_next = table_.join(run.substr(start, symbols_[left.end].end - start), left.end - start);
  if (left.with_next.token != MergeTable::kNone) {
    queue_.push(uint64_t{left.with_next.order} << 32 | start);
  }
}

void WordEncoder::emit_missing(std::string_view symbol) {
  const auto has_token = [&](char byte) { return table_.byte_token(byte) != MergeTable::kNone; };
  if (std::ranges::all_of(symbol, has_token)) {
    for (const char byte : symbol) tokens_.push_back(table_.byte_token(byte));
  } else if (!vocabulary_.unknown) {
    fail("the tokenizer has no token for {:?}; remove it from the text", symbol);
  } else if (!vocabulary_.fuse_unknown || tokens_.empty() ||
             tokens_.back() != *vocabulary_.unknown) {
    tokens_.push_back(*vocabulary_.unknown);
  }
}

}  // namespace llamarada
