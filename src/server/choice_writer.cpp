#include "src/server/choice_writer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "src/base/format.h"
#include "src/server/json.h"
#include "src/text/unicode.h"

namespace llamarada::server {
namespace {

// As OpenAI spells a token that is part of a character: "bytes:\xe6\xad".
std::string token_json(const std::string& bytes) {
  if (valid_utf8_prefix(bytes) == bytes.size()) return json_text(bytes);
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += formatted("\\x{:02x}", byte);
  return json_text(text);
}

std::string logprob_json(const Logprob& scored) {
  constexpr double kLeast = -9999;  // OpenAI's stand-in for minus infinity
  return formatted("{}", static_cast<float>(std::max(scored.logprob, kLeast)));
}

std::string chat_members(const Tokenizer& tokenizer, const Logprob& scored) {
  const std::string& text = tokenizer.piece(scored.token).text;
  std::string bytes;
  for (const unsigned char byte : text) append_item(bytes, std::to_string(byte));
  return formatted(R"("token":{},"logprob":{},"bytes":[{}])", token_json(text),
                   logprob_json(scored), bytes);
}

}  // namespace

ChoiceWriter::ChoiceWriter(const Order& order, const Tokenizer& tokenizer, int index,
                           std::string id)
    : order_(order),
      tokenizer_(tokenizer),
      index_(index),
      id_(std::move(id)),
      parser_(order.syntax),
      decoder_(tokenizer, order.echo || order.prompt_of(index).text.empty()) {
  if (!order.echo) return;
  parts_.content = unscored_echo_ = order.prompt_of(index).text;
  if (order.n_top_logprobs) add_columns(order.prompt_of(index).tokens.front(), "null", "null");
}

void ChoiceWriter::add(std::string_view text) {
  if (order_.is_chat) {
    parser_.push(text, parts_);
  } else {
    parts_.content += text;
  }
}

void ChoiceWriter::add(const ScoredToken& token) {
  if (wants_no_more()) return;
  std::string top;
  if (order_.is_chat) {
    for (const Logprob& other : token.top) {
      append_item(top, "{" + chat_members(tokenizer_, other) + "}");
    }
    return append_item(columns_.tokens, formatted(R"({{{},"top_logprobs":[{}]}})",
                                                  chat_members(tokenizer_, token.chosen), top));
  }
  std::set<std::string> keys;  // a byte token and a piece may spell the same
  const auto list = [&](const Logprob& scored) {
    const auto [key, is_new] = keys.insert(token_json(tokenizer_.piece(scored.token).text));
    if (is_new) append_item(top, *key + ":" + logprob_json(scored));
  };
  std::ranges::for_each(token.top, list);
  list(token.chosen);
  add_columns(token.chosen.token, logprob_json(token.chosen), "{" + top + "}");
}

void ChoiceWriter::add_columns(Token token, std::string_view logprob, std::string_view top) {
  const Piece& piece = tokenizer_.piece(token);
  append_item(columns_.tokens, token_json(piece.text));
  append_item(columns_.logprobs, logprob);
  append_item(columns_.tops, top);
  append_item(columns_.offsets, std::to_string(n_characters_));
  std::string text = decoder_.push(token);
  // An echo has the names of control tokens where the prompt had them, which decoding leaves out.
  if (piece.kind == PieceKind::kControl && unscored_echo_.starts_with(piece.text))
    text = piece.text;
  unscored_echo_.remove_prefix(std::min(text.size(), unscored_echo_.size()));
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  n_characters_ += std::ranges::count_if(text, starts_character);
}

void ChoiceWriter::finish(Finish reason) {
  parser_.flush(parts_);
  const bool is_cut =
      !wants_no_more() && (reason == Finish::kTokenLimit || reason == Finish::kContextFull);
  finish_reason_ = is_cut ? "length" : parser_.n_calls() > 0 ? "tool_calls" : "stop";
}

bool ChoiceWriter::has_news() const {
  return !parts_.empty() || !columns_.tokens.empty() || !finish_reason_.empty();
}

std::string ChoiceWriter::take() {
  const char* key = !order_.is_chat ? "text" : order_.is_streamed ? "delta" : "message";
  std::string json = formatted(R"({{"index":{},"{}":{},"logprobs":{},"finish_reason":{}}})", index_,
                               key, order_.is_chat ? message() : json_text(parts_.content),
                               logprobs(), json_text_or_null(finish_reason_));
  is_first_ = false;
  parts_ = {};
  columns_ = {};
  return json;
}

std::string ChoiceWriter::message() const {
  std::string members = is_first_ ? R"("role":"assistant")" : "";
  if (is_first_ || !parts_.content.empty()) {
    const bool only_calls = parts_.content.empty() && !parts_.calls.empty();
    append_item(members, R"("content":)" + (only_calls ? "null" : json_text(parts_.content)));
  }
  if (is_first_) append_item(members, R"("refusal":null)");
  if (!parts_.reasoning.empty()) {
    append_item(members, R"("reasoning_content":)" + json_text(parts_.reasoning));
  }
  std::string calls;
  for (const auto& [index, name, arguments] : parts_.calls) {
    std::string call = order_.is_streamed ? formatted(R"("index":{},)", index) : "";
    call += name.empty()
                ? R"("function":{)"
                : formatted(R"("id":"call_{}_{}_{}","type":"function","function":{{"name":{},)",
                            id_, index_, index, json_text(name));
    append_item(calls, formatted(R"({{{}"arguments":{}}}}})", call, json_text(arguments)));
  }
  if (!calls.empty()) append_item(members, R"("tool_calls":[)" + calls + "]");
  return "{" + members + "}";
}

std::string ChoiceWriter::logprobs() const {
  const auto& [tokens, logprobs, tops, offsets] = columns_;
  if (!order_.n_top_logprobs || (order_.is_streamed && tokens.empty())) return "null";
  if (order_.is_chat) return formatted(R"({{"content":[{}],"refusal":null}})", tokens);
  return formatted(
      R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})", tokens,
      logprobs, tops, offsets);
}

}  // namespace llamarada::server
