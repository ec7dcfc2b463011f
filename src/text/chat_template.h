// From a conversation to the token ids that a chat model was trained on.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "src/text/tokenizer.h"

namespace llamarada {

namespace jinja {
class Dict;
class Template;
class Text;
}  // namespace jinja

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON
};

// A field after `content` is undefined in the template while it is empty.
struct ChatMessage {
  std::string role;  // "system", "user", "assistant" or "tool"
  std::string content;
  std::string reasoning_content = {};
  std::vector<ToolCall> tool_calls = {};
  std::string tool_call_id = {};
  std::string name = {};
};

struct ChatOptions {
  bool add_generation_prompt = true;  // end with the opening of the assistant's turn
  std::string tools;                  // a JSON array in OpenAI's shape, or empty
  std::string variables;              // a JSON object such as {"enable_thinking": false}, or empty
  size_t context = kAnyLength;        // as Tokenizer::encode takes it
};

struct ChatTemplateSource {
  std::string origin;  // where it came from, for errors
  std::string text;
  std::string text_with_tools = {};  // used when there are tools, if the model has a second one
  std::map<std::string, std::string> special_tokens = {};  // "bos_token": "<s>", and so on
};

// Immutable, so threads may share one. A template that is malformed, or that refuses a
// conversation, throws Error.
class ChatTemplate {
 public:
  explicit ChatTemplate(ChatTemplateSource source);

  // The whole prompt, BOS included. Only the template's own text can yield control tokens.
  std::vector<Token> encode(const Tokenizer& tokenizer, const std::vector<ChatMessage>& messages,
                            const ChatOptions& options = {}) const;

  // The members of a JSON object are the only variables.
  std::string render(std::string_view json) const;

 private:
  jinja::Text render(const jinja::Dict& variables) const;

  std::shared_ptr<const jinja::Template> plain_, with_tools_;
  std::map<std::string, std::string> special_tokens_;
};

}  // namespace llamarada
