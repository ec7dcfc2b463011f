#include "src/text/chat_template.h"

#include <utility>

#include "src/base/error.h"
#include "src/text/jinja/template.h"

namespace llamarada {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Trust;
using jinja::Value;

Value untrusted(std::string_view bytes) { return Text(bytes, Trust::kUntrusted); }

// Phi's templates spell control tokens with the role, as in '<|' + role + '|>'.
Value role_value(std::string_view role) {
  for (const std::string_view known : {"system", "developer", "user", "assistant", "tool"}) {
    if (role == known) return Text(role);
  }
  return untrusted(role);
}

void set_unless_empty(Dict& dict, std::string_view name, std::string_view bytes) {
  if (!bytes.empty()) dict.set_name(name, untrusted(bytes));
}

Value tool_call_value(const ToolCall& call) {
  Dict function;
  function.set_name("name", untrusted(call.name));
  function.set_name("arguments", jinja::parse_json(call.arguments, "a tool call's arguments"));
  Dict dict;
  set_unless_empty(dict, "id", call.id);
  dict.set_name("type", Text("function"));
  dict.set_name("function", std::move(function));
  return dict;
}

Value message_value(const ChatMessage& message) {
  Dict dict;
  dict.set_name("role", role_value(message.role));
  dict.set_name("content", untrusted(message.content));
  set_unless_empty(dict, "reasoning_content", message.reasoning_content);
  set_unless_empty(dict, "tool_call_id", message.tool_call_id);
  set_unless_empty(dict, "name", message.name);
  List calls;
  for (const ToolCall& call : message.tool_calls) calls.push_back(tool_call_value(call));
  if (!calls.empty()) dict.set_name("tool_calls", std::move(calls));
  return dict;
}

Dict parse_variables(std::string_view json) {
  const Value variables = jinja::parse_json(json, "the template's variables");
  if (!variables.is_dict()) {
    fail(R"(the template's variables are {}; give a JSON object such as {{"messages": []}})",
         variables.description());
  }
  return variables.dict();
}

Value parse_tools(std::string_view json) {
  if (json.empty()) return Value::none();
  Value tools = jinja::parse_json(json, "the tools");
  if (!tools.is_list()) fail("the tools are {}; give a JSON array", tools.description());
  return tools.is_true() ? std::move(tools) : Value::none();
}

}  // namespace

ChatTemplate::ChatTemplate(ChatTemplateSource source)
    : plain_(std::make_shared<jinja::Template>(source.origin, source.text)),
      with_tools_(source.text_with_tools.empty()
                      ? plain_
                      : std::make_shared<jinja::Template>(source.origin + " (tool_use)",
                                                          source.text_with_tools)),
      special_tokens_(std::move(source.special_tokens)) {}

std::vector<Token> ChatTemplate::encode(const Tokenizer& tokenizer,
                                        const std::vector<ChatMessage>& messages,
                                        const ChatOptions& options) const {
  Dict variables = options.variables.empty() ? Dict() : parse_variables(options.variables);
  const auto define = [&](std::string_view name, Value value) {
    if (variables.find_name(name)) fail("the template variable '{}' is reserved; remove it", name);
    variables.set_name(name, std::move(value));
  };
  List history;
  for (const ChatMessage& message : messages) history.push_back(message_value(message));
  define("messages", std::move(history));
  define("tools", parse_tools(options.tools));
  define("add_generation_prompt", options.add_generation_prompt);
  for (const auto& [name, text] : special_tokens_) define(name, Text(text));
  if (!variables.find_name("documents")) define("documents", Value::none());

  const Text prompt = render(variables);
  std::vector<Segment> segments;
  for (const Text::Run& run : prompt.runs()) {
    segments.push_back({run.bytes, run.trust == Trust::kTrusted});
  }
  return tokenizer.with_bos(tokenizer.encode(segments, options.context));
}

std::string ChatTemplate::render(std::string_view json) const {
  return std::string(render(parse_variables(json)).bytes());
}

Text ChatTemplate::render(const Dict& variables) const {
  const Value* tools = variables.find_name("tools");
  return (tools && tools->is_given() ? with_tools_ : plain_)->render(variables);
}

}  // namespace llamarada
