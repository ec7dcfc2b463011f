// Python's string operations on Text. Every byte of a result keeps the trust of its source.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/text/jinja/text.h"
#include "src/text/unicode.h"

namespace llamarada::jinja {

inline Character character_at(std::string_view bytes, size_t offset) {
  return first_character(bytes.substr(offset));
}
std::vector<uint32_t> character_offsets(std::string_view bytes);  // and then the size
std::string utf8(int32_t code);
bool is_space(int32_t code);  // to Python, which adds U+001C to U+001F to Unicode's
bool is_printable(int32_t code);

size_t find(std::string_view haystack, std::string_view needle, size_t from = 0);  // or npos

// These remove white space, or else any of `characters`.
using Characters = std::optional<std::string_view>;
std::string_view strip_left(std::string_view bytes, Characters characters = {});
std::string_view strip_right(std::string_view bytes, Characters characters = {});
enum class Ends { kLeft, kRight, kBoth };
Text strip(const Text& text, Ends ends, Characters characters);

// A limit counts cuts; -1 is none. With no separator, split() cuts at runs of white space.
std::vector<Text> split(const Text& text, std::optional<std::string_view> separator,
                        uint64_t limit);
std::vector<Text> split_lines(const Text& text);
Text replace(const Text& text, std::string_view old, const Text& replacement, uint64_t limit);

// Appends `text` to `out`, less the characters for which `rewrite` gives a substitute.
using Rewrite = std::function<std::optional<std::string>(int32_t code)>;
void append_rewritten(Text& out, const Text& text, const Rewrite& rewrite);

// Python's title() starts a word after anything but a letter; Jinja's, after a space or bracket.
enum class Case { kLower, kUpper, kSentence, kPythonTitle, kJinjaTitle };
Text change_case(const Text& text, Case style);

Text escape_html(const Text& text);

}  // namespace llamarada::jinja
