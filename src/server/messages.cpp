#include "src/server/messages.h"

namespace llamarada::server {
namespace {

constexpr size_t kMaxMessages = 16384, kMaxParts = 1024, kMaxTools = 1024;

// The member "function" of a tool or a call.
Field function_of(Field& holder) {
  if (const Field type = holder["type"]) type.require("function", "the model calls nothing else");
  return holder["function"];
}

std::string read_content(const Field& content) {
  if (!content.is_list()) return content.text();
  std::string text;
  const char* separator = "";
  for (Field& part : content.items(kMaxParts)) {
    part["type"].require("text", "the model reads nothing else");
    text += separator + part["text"].text();
    separator = "\n";
    part.ignore({"cache_control", "prompt_cache_breakpoint"});
    part.refuse_the_rest();
  }
  return text;
}

ToolCall read_call(Field& field) {
  Field function = function_of(field);
  ToolCall call{field["id"].text_or(""), function["name"].text(),
                function["arguments"].text_or("")};
  if (call.arguments.empty()) call.arguments = "{}";
  return call;
}

ChatMessage read_message(Field& field, CallFormat format) {
  ChatMessage message;
  const Field role = field["role"], content = field["content"];
  message.role = role.text() == "developer" ? "system" : role.text();
  if (message.role == "assistant") {
    message.reasoning_content = field["reasoning_content"].text_or(field["reasoning"].text_or(""));
    for (Field& call : field["tool_calls"].items(kMaxTools)) {
      require_tool_use(call, format);
      message.tool_calls.push_back(read_call(call));
    }
    field.ignore({"annotations"});
  } else if (message.role == "tool") {
    require_tool_use(field, format);
    message.tool_call_id = field["tool_call_id"].text_or("");
  } else if (message.role != "system" && message.role != "user") {
    role.refuse("must be 'system', 'developer', 'user', 'assistant' or 'tool'");
  }
  if (content || message.role != "assistant") message.content = read_content(content);
  message.name = field["name"].text_or("");
  field.ignore({"cache_control"});
  field.refuse_the_rest();
  return message;
}

}  // namespace

std::vector<ChatMessage> read_messages(const Field& messages, CallFormat format) {
  std::vector<ChatMessage> result;
  for (Field& field : messages.items(kMaxMessages)) result.push_back(read_message(field, format));
  if (result.empty()) messages.refuse("is missing or empty; give at least one message");
  return result;
}

std::vector<std::string> read_tool_names(const Field& tools) {
  std::vector<std::string> names;
  for (Field& tool : tools.items(kMaxTools)) {
    Field function = function_of(tool);
    const Field name = function["name"], strict = function["strict"];
    const std::string& text = names.emplace_back(name.text());
    if (text.empty() || json_text(text) != '"' + text + '"') {
      name.refuse("is empty, or holds a quote, a backslash or a control code; rename the tool");
    }
    if (strict.flag_or(false)) {
      strict.refuse("is not supported, as arguments are not held to a schema; set it to false",
                    "unsupported_parameter");
    }
  }
  return names;
}

void require_tool_use(const Field& field, CallFormat format) {
  if (format != CallFormat::kNone) return;
  field.refuse(
      "needs a chat template that calls tools as Llama 3's or Qwen's does, and this model's does "
      "not; leave tools out, or use another model",
      "unsupported_parameter");
}

}  // namespace llamarada::server
