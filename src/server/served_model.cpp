#include "src/server/served_model.h"

#include <algorithm>

#include "src/server/api_error.h"
#include "src/text/unicode.h"

namespace llamarada::server {
namespace {

// With the names of control tokens.
std::string spelled(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.piece(token).text;
  return text;
}

CallFormat call_format_of(const ChatTemplate& chat_template, const Tokenizer& tokenizer) try {
  const std::vector<ChatMessage> messages = {
      {.role = "user", .content = "?"},
      {.role = "assistant", .content = "", .tool_calls = {{"123456789", "called", "{}"}}}};
  ChatOptions options;
  options.tools = R"([{"type": "function", "function": {"name": "offered_tool", "description": "",
                       "parameters": {"type": "object", "properties": {}}}}])";
  std::string text = spelled(tokenizer, chat_template.encode(tokenizer, messages, options));
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  const auto has = [&](const std::string& part) { return text.find(part) != std::string::npos; };
  if (!has("offered_tool")) return CallFormat::kNone;
  if (has(std::string(kCallOpen) + R"({"name":"called")")) return CallFormat::kTagged;
  return has(R"({"name":"called","parameters":)") ? CallFormat::kBare : CallFormat::kNone;
} catch (const Error&) {
  return CallFormat::kNone;  // the template refuses tools
}

}  // namespace

ServedModel::ServedModel(const Engine& engine, const ServerOptions& options)
    : engine(engine), options(options) {
  try {
    chat_template = engine.chat_template();
  } catch (const Error& error) {
    why_no_chat = error.what();
    return;
  }
  const Tokenizer& tokenizer = engine.tokenizer();
  call_format = call_format_of(*chat_template, tokenizer);
  for (const std::string_view marker : {kThinkOpen, kThinkClose, kCallOpen, kCallClose}) {
    for (const AddedToken& token : tokenizer.vocabulary().added_tokens) {
      const bool is_control = tokenizer.piece(token.id).kind == PieceKind::kControl;
      if (is_control && token.text == marker) markers.push_back(token.id);
    }
  }
}

void ServedModel::require_name(const std::string& asked) const {
  if (asked == options.model_name) return;
  throw ApiError(404,
                 formatted("the model here is '{}', not '{}'; ask for that or for none, or start "
                           "the server with --model-name",
                           options.model_name, asked.substr(0, 200)),
                 "model", "model_not_found");
}

bool ServedModel::ends_in_reasoning(std::span<const Token> prompt) const {
  const auto tail = prompt.last(std::min(prompt.size(), 2 * kThinkOpen.size()));
  return trim_end(spelled(engine.tokenizer(), tail)).ends_with(kThinkOpen);
}

}  // namespace llamarada::server
