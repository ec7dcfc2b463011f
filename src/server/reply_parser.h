// Takes a chat reply apart as it streams: reasoning, the answer, and tool calls. The result does
// not depend on where the text is cut, and text that only looks like a call stays in the answer.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "src/base/json_nesting.h"

namespace llamarada::server {

constexpr std::string_view kThinkOpen = "<think>", kThinkClose = "</think>";
constexpr std::string_view kCallOpen = "<tool_call>", kCallClose = "</tool_call>";

enum class CallFormat : uint8_t {
  kNone,
  kTagged,  // Qwen: any number of <tool_call>{"name": ..., "arguments": {...}}</tool_call>
  kBare,    // Llama 3: the reply is one {"name": ..., "parameters": {...}}
};

struct ReplySyntax {
  bool starts_in_reasoning = false;  // the prompt ends in <think>
  CallFormat calls = CallFormat::kNone;
  std::vector<std::string> tool_names = {};
  bool ends_after_call = false;  // the first; what follows is dropped
};

// A reply, or a stretch of one.
struct ReplyParts {
  struct Call {
    int index = 0;
    std::string name;  // empty if the call began in an earlier stretch
    std::string arguments = {};
  };

  std::string reasoning, content;
  std::vector<Call> calls;

  bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
};

class ReplyParser {
 public:
  explicit ReplyParser(const ReplySyntax& syntax);  // keeps a reference

  // Both append to `out`. Whole UTF-8 in gives whole UTF-8 out.
  void push(std::string_view text, ReplyParts& out);
  void flush(ReplyParts& out);  // at the end: what was held back

  int n_calls() const { return n_calls_; }
  bool has_ended() const { return state_ == State::kEnded; }

 private:
  enum class State : uint8_t {
    kStart,
    kReasoning,
    kAnswerStart,
    kAnswer,
    kCall,
    kAfterCall,
    kEnded
  };

  // A call's object, as far as it has been read. Offsets are into held_.
  struct CallScan {
    size_t next = 0, item = 0;  // of the next byte; of the key or value being read
    JsonNesting nesting = {};
    bool is_announced = false, has_other_member = false;
    std::string key = {}, name = {}, arguments = {};

    bool is_call() const { return !name.empty() && !has_other_member; }
  };

  // Each returns false when it needs more text.
  bool advance(ReplyParts& out);
  bool skip_marker(std::string_view marker, State if_found, State otherwise);
  bool copy_until(std::string_view marker, std::string& out);
  bool scan_call(ReplyParts& out);

  void end_member(std::string_view value);
  void announce(ReplyParts& out);
  void add_arguments(std::string_view text, ReplyParts& out) const;
  void end_call(ReplyParts& out);

  const ReplySyntax& syntax_;
  State state_;
  std::string held_;
  bool drops_space_;  // white space beside a marker is layout, and no part of the text
  CallScan call_;
  int n_calls_ = 0;
};

}  // namespace llamarada::server
