#include "src/server/reply_parser.h"

#include <algorithm>
#include <utility>

#include "src/text/unicode.h"

namespace llamarada::server {
namespace {

bool holds_arguments(std::string_view key) {
  return key == R"("arguments")" || key == R"("parameters")";
}

// Where `marker` starts in `text`, or may yet; else the size of `text`.
size_t possible_start(std::string_view text, std::string_view marker) {
  size_t at = 0;
  while (!marker.starts_with(text.substr(at, marker.size()))) ++at;
  return at;
}

}  // namespace

ReplyParser::ReplyParser(const ReplySyntax& syntax)
    : syntax_(syntax),
      state_(syntax.starts_in_reasoning ? State::kReasoning : State::kStart),
      drops_space_(syntax.starts_in_reasoning) {}

void ReplyParser::push(std::string_view text, ReplyParts& out) {
  held_ += text;
  do {
    if (drops_space_) held_.erase(0, held_.size() - trim_start(held_).size());
    if (held_.empty()) return;
    drops_space_ = false;
  } while (advance(out));
}

void ReplyParser::flush(ReplyParts& out) {
  const bool is_in_call = state_ == State::kCall && call_.is_announced;
  if (!is_in_call) (state_ == State::kReasoning ? out.reasoning : out.content) += held_;
  held_.clear();
}

bool ReplyParser::advance(ReplyParts& out) {
  switch (state_) {
    case State::kStart:
      return skip_marker(kThinkOpen, State::kReasoning, State::kAnswerStart);
    case State::kReasoning:
      return copy_until(kThinkClose, out.reasoning) &&
             skip_marker(kThinkClose, State::kAnswerStart, State::kAnswerStart);
    case State::kAnswerStart:
      state_ = syntax_.calls == CallFormat::kBare ? State::kCall : State::kAnswer;
      return true;
    case State::kAnswer:
      if (syntax_.calls != CallFormat::kTagged) {
        out.content += std::exchange(held_, {});
        return false;
      }
      if (!copy_until(kCallOpen, out.content)) return false;
      call_ = {};
      call_.next = held_.find(kCallOpen) + kCallOpen.size();
      state_ = State::kCall;
      return true;
    case State::kCall:
      return scan_call(out);
    case State::kAfterCall:
      return skip_marker(kCallClose, State::kAnswer, State::kAnswer);
    case State::kEnded:
      break;
  }
  held_.clear();
  return false;
}

// Takes `marker` away if it comes next, after any white space.
bool ReplyParser::skip_marker(std::string_view marker, State if_found, State otherwise) {
  const std::string_view rest = trim_start(held_);
  const bool is_found = rest.starts_with(marker);
  if (!is_found && marker.starts_with(rest)) return false;
  if (is_found) held_.erase(0, held_.size() - rest.size() + marker.size());
  drops_space_ = is_found;
  state_ = is_found ? if_found : otherwise;
  return true;
}

// Leaves the marker, and the white space before it. False until all of it has come.
bool ReplyParser::copy_until(std::string_view marker, std::string& out) {
  const size_t at = possible_start(held_, marker);
  const bool is_whole = held_.size() - at >= marker.size();
  const size_t n_safe = trim_end(std::string_view(held_).substr(0, at)).size();
  out.append(held_, 0, n_safe);
  held_.erase(0, n_safe);
  return is_whole;
}

// Arguments stream out as they come if the name came first, and otherwise at the object's end.
bool ReplyParser::scan_call(ReplyParts& out) {
  while (call_.next < held_.size()) {
    const size_t at = call_.next;
    const char c = held_[at];
    const int depth = call_.nesting.depth();
    if (depth == 0 && c != '{' && std::string_view(" \t\r\n").find(c) == std::string_view::npos) {
      end_call(out);
      return true;
    }
    ++call_.next;
    const bool is_syntax = call_.nesting.step(c);
    const bool has_closed = depth == 1 && call_.nesting.depth() == 0;

    if (std::max(depth, call_.nesting.depth()) > 1) {
      if (!holds_arguments(call_.key) || !call_.is_call() || !call_.arguments.empty()) continue;
      if (!call_.is_announced) announce(out);
      add_arguments({&c, 1}, out);
    } else if (is_syntax && (depth == 0 || c == ':' || c == ',' || has_closed)) {
      const std::string_view item =
          trim(std::string_view(held_).substr(call_.item, at - call_.item));
      call_.item = call_.next;
      if (c == ':') call_.key = item;
      if (c == ',' || has_closed) end_member(item);
    }
    if (!has_closed) continue;
    if (!call_.is_announced && call_.is_call()) {
      announce(out);
      add_arguments(call_.arguments.empty() ? "{}" : call_.arguments, out);
    }
    end_call(out);
    return true;
  }
  return false;
}

void ReplyParser::end_member(std::string_view value) {
  const std::string key = std::exchange(call_.key, {});
  if (holds_arguments(key)) {
    call_.arguments = value;
  } else if (key == R"("name")") {
    for (const std::string& name : syntax_.tool_names) {
      if (value == '"' + name + '"') call_.name = name;
    }
  } else if (key != R"("type")") {
    call_.has_other_member = true;
  }
}

void ReplyParser::announce(ReplyParts& out) {
  call_.is_announced = true;
  out.calls.push_back({n_calls_++, call_.name});
}

void ReplyParser::add_arguments(std::string_view text, ReplyParts& out) const {
  if (out.calls.empty()) out.calls.push_back({n_calls_ - 1, ""});
  out.calls.back().arguments += text;
}

void ReplyParser::end_call(ReplyParts& out) {
  if (!call_.is_announced) out.content.append(held_, 0, call_.next);
  held_.erase(0, call_.next);
  drops_space_ = call_.is_announced;
  const State after_call = syntax_.ends_after_call ? State::kEnded : State::kAfterCall;
  state_ = call_.is_announced ? after_call : State::kAnswer;
}

}  // namespace llamarada::server
