// The model as clients see it. Immutable, so threads may share it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "llamarada/engine.h"
#include "src/server/options.h"
#include "src/server/reply_parser.h"
#include "src/text/chat_template.h"

namespace llamarada::server {

struct ServedModel {
  // Finds out how the model calls tools by rendering a call through its template.
  ServedModel(const Engine& engine, const ServerOptions& options);

  // Throws ApiError unless it is this model's.
  void require_name(const std::string& asked) const;
  bool ends_in_reasoning(std::span<const Token> prompt) const;

  const Engine& engine;
  const ServerOptions& options;

  std::optional<ChatTemplate> chat_template;
  std::string why_no_chat;
  CallFormat call_format = CallFormat::kNone;
  std::vector<Token> markers;  // those of ReplyParser that the tokenizer has as control tokens
};

}  // namespace llamarada::server
