// The model as clients see it. Immutable, so threads may share it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "src/engine/engine.h"
#include "src/server/reply_parser.h"

namespace llamarada::server {

struct ServedModel {
  // Finds out how the model calls tools by rendering a call through its template.
  ServedModel(const Engine& engine, std::string name, std::function<void(Request&)> set_defaults);

  // Throws ApiError unless it is this model's.
  void require_name(const std::string& asked) const;
  bool ends_in_reasoning(std::span<const Token> prompt) const;

  const Engine& engine;
  std::string name;
  std::function<void(Request&)> set_defaults;  // over the engine's, and under a request's fields

  std::optional<ChatTemplate> chat_template;
  std::string why_no_chat;
  CallFormat call_format = CallFormat::kNone;
  std::vector<Token> markers;  // those of ReplyParser that the tokenizer has as control tokens
};

}  // namespace llamarada::server
