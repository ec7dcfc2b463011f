#include "src/server/reply_parser.h"

#include <gtest/gtest.h>

#include "src/base/format.h"
#include "src/text/unicode.h"

namespace llamarada::server {
namespace {

const ReplySyntax kPlain = {}, kThinking = {.starts_in_reasoning = true};
const ReplySyntax kTagged = {.calls = CallFormat::kTagged, .tool_names = {"f", "g"}};
const ReplySyntax kBare = {.calls = CallFormat::kBare, .tool_names = {"f", "g"}};

// "reasoning|content|name(arguments)...", from stretches of `step` characters as a client joins
// them.
std::string parsed(const ReplySyntax& syntax, std::string_view text, int step) {
  ReplyParser parser(syntax);
  std::string reasoning, content;
  std::vector<std::string> calls;
  for (bool is_last = false; !is_last;) {
    is_last = text.empty();
    size_t size = 0;
    for (int i = 0; i < step && size < text.size(); ++i)
      size += first_character(text.substr(size)).size;
    ReplyParts parts;
    is_last ? parser.flush(parts) : parser.push(text.substr(0, size), parts);
    text.remove_prefix(size);
    const auto whole = [](const std::string& part) {
      EXPECT_EQ(valid_utf8_prefix(part), part.size());
      return part;
    };
    reasoning += whole(parts.reasoning);
    content += whole(parts.content);
    for (const ReplyParts::Call& call : parts.calls) {
      if (!call.name.empty()) calls.push_back(call.name + "(");
      calls.at(call.index) += whole(call.arguments);
    }
  }
  EXPECT_EQ(parser.n_calls(), std::ssize(calls));
  std::string result = formatted("{}|{}|", reasoning, content);
  for (const std::string& call : calls) result += call + ")";
  return result;
}

void expect_parts(const ReplySyntax& syntax, const std::string& text, const std::string& parts) {
  for (const int step : {1, 2, 3, 5, 7, 11, 1000}) {
    EXPECT_EQ(parsed(syntax, text, step), parts) << text << " in steps of " << step;
  }
}

void expect_only_content(const ReplySyntax& syntax, const std::string& text) {
  expect_parts(syntax, text, "|" + text + "|");
}

TEST(ReplyParser, PlainTextIsKeptToTheByte) {
  for (const ReplySyntax& syntax : {kPlain, kTagged, kBare}) {
    for (const char* text : {"", " \n", "\n 歪 a < b \n", "<thin", "<thing>", "a <think>b</think>",
                             "</think>", "a <tool_cal", "{", "{}", "[1]", "{]", "}{"}) {
      expect_only_content(syntax, text);
    }
  }
}

TEST(ReplyParser, ReasoningStandsApart) {
  expect_parts(kPlain, "<think>\n歪 < b\n\nc\n</think>\n\nYes.\n", "歪 < b\n\nc|Yes.\n|");
  expect_parts(kPlain, "\n<think>\n\n</think>\n\nYes", "|Yes|");
  expect_parts(kPlain, "<think>cut </thi", "cut </thi||");
  expect_parts(kThinking, "\nso</think> a </think>", "so|a </think>|");
}

TEST(ReplyParser, TaggedCalls) {
  expect_parts(
      kTagged,
      "<think>hm</think>\n\nLet me see.\n<tool_call>\n"
      R"({"name": "f", "arguments": {"a": ["}\"歪", {"name": "g"}], "b": "</tool_call>\\"}})"
      "\n</tool_call>\n<tool_call>"
      R"({"name":"g","arguments":{}})"
      "</tool_call>\nDone",
      R"(hm|Let me see.Done|f({"a": ["}\"歪", {"name": "g"}], "b": "</tool_call>\\"})g({}))");
  expect_parts(kTagged, R"(<tool_call>{"arguments": {"a": 1}, "name": "f"}</tool_call>)",
               R"(||f({"a": 1}))");
  expect_parts(kTagged, R"(<tool_call>{"name": "f"})", "||f({})");
  expect_parts(kTagged, R"(<tool_call>{"name": "f", "arguments": {"a": "cu)", R"(||f({"a": "cu))");
}

TEST(ReplyParser, AReplyMayEndAfterItsFirstCall) {
  ReplySyntax syntax = kTagged;
  syntax.ends_after_call = true;
  expect_parts(syntax, R"(<think>use </tool_call></think><tool_call>{"name": "f"}</tool_call> and
                          <tool_call>{"name": "g"})",
               "use </tool_call>||f({})");
}

TEST(ReplyParser, BareCalls) {
  expect_parts(kBare, R"( {"name": "f", "parameters": {"a": 1}})", R"(||f({"a": 1}))");
  expect_parts(kBare, R"({"type": "function", "name": "g", "parameters": {}} and)", "|and|g({})");
}

TEST(ReplyParser, WhatOnlyLooksLikeACallStaysText) {
  expect_only_content(kTagged, "a\n<tool_call> no JSON </tool_call> b");
  expect_only_content(kTagged, R"(<tool_call>{"name": "h", "arguments": {}}</tool_call>)");
  expect_only_content(kTagged, R"(<tool_call>{"name": "f)");
  expect_only_content(kTagged, R"({"name": "f", "arguments": {}})");
  expect_only_content(kPlain, R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)");
  expect_only_content(kBare, R"({"name": "Ann", "age": 3} is she)");
  expect_only_content(kBare, R"(Try {"name": "f", "parameters": {}})");
  expect_only_content(kBare, R"({"name": "f", "description": "a tool", "parameters": {}})");
  expect_only_content(kBare, R"({"name": "f", "args": {"a": 1}})");
}

TEST(ReplyParser, ArgumentsStreamBeforeTheCallEnds) {
  ReplyParser parser(kBare);
  ReplyParts parts;
  parser.push(R"({"name": "f", "parameters": {"a)", parts);
  ASSERT_EQ(parts.calls.size(), 1);
  EXPECT_EQ(parts.calls[0].arguments, R"({"a)");
}

}  // namespace
}  // namespace llamarada::server
