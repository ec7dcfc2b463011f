#include "src/text/jinja/strings.h"

#include <utf8proc.h>

#include <cstring>

#include "src/base/error.h"
#include "src/text/jinja/limits.h"

namespace llamarada::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

// Decoding a byte takes about as long as copying eight.
void spend_decoding(std::string_view bytes) { spend_bytes(8 * bytes.size()); }

bool is_stripped(std::string_view character, Characters characters) {
  spend();
  if (characters) return find(*characters, character) != kNone;
  return is_space(character_at(character, 0).code);
}

bool is_cased(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool is_any_of(int32_t code, std::u32string_view codes) { return codes.find(code) != kNone; }

std::vector<Text> split_at_spaces(const Text& text, uint64_t limit) {
  const std::string_view bytes = text.bytes();
  spend_decoding(bytes);
  std::vector<Text> parts;
  for (size_t end = 0;;) {
    const size_t begin = bytes.size() - strip_left(bytes.substr(end)).size();
    if (begin == bytes.size()) return parts;
    for (end = limit-- == 0 ? bytes.size() : begin; end < bytes.size();) {
      const Character character = character_at(bytes, end);
      if (is_space(character.code)) break;
      end += character.size;
    }
    parts.push_back(text.slice(begin, end));
  }
}

}  // namespace

std::vector<uint32_t> character_offsets(std::string_view bytes) {
  spend_decoding(bytes);
  std::vector<uint32_t> offsets;
  for (size_t i = 0; i < bytes.size(); i += character_at(bytes, i).size) offsets.push_back(i);
  offsets.push_back(bytes.size());
  return offsets;
}

std::string utf8(int32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(code, bytes)};
}

bool is_space(int32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
  const utf8proc_category_t category = utf8proc_category(code);
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_printable(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

size_t find(std::string_view haystack, std::string_view needle, size_t from) {
  if (needle.empty()) return from;
  if (from >= haystack.size()) return kNone;
  // Unlike string_view::find, memmem is linear on any input.
  const void* found =
      memmem(haystack.data() + from, haystack.size() - from, needle.data(), needle.size());
  const size_t at = found ? static_cast<const char*>(found) - haystack.data() : haystack.size();
  spend_bytes(at - from + needle.size());
  return found ? at : kNone;
}

std::string_view strip_left(std::string_view bytes, Characters characters) {
  while (!bytes.empty()) {
    const size_t size = character_at(bytes, 0).size;
    if (!is_stripped(bytes.substr(0, size), characters)) break;
    bytes.remove_prefix(size);
  }
  return bytes;
}

std::string_view strip_right(std::string_view bytes, Characters characters) {
  while (!bytes.empty()) {
    size_t last = bytes.size() - 1;
    while (last > 0 && (bytes[last] & 0xC0) == 0x80) --last;
    const bool whole = last + character_at(bytes, last).size == bytes.size();
    if (!whole || !is_stripped(bytes.substr(last), characters)) break;
    bytes = bytes.substr(0, last);
  }
  return bytes;
}

Text strip(const Text& text, Ends ends, Characters characters) {
  std::string_view kept = text.bytes();
  if (ends != Ends::kRight) kept = strip_left(kept, characters);
  const size_t begin = text.size() - kept.size();
  if (ends != Ends::kLeft) kept = strip_right(kept, characters);
  return text.slice(begin, begin + kept.size());
}

std::vector<Text> split(const Text& text, std::optional<std::string_view> separator,
                        uint64_t limit) {
  if (!separator) return split_at_spaces(text, limit);
  if (separator->empty()) fail("the separator is empty");
  std::vector<Text> parts;
  for (size_t begin = 0;;) {
    spend(2);
    const size_t end = limit-- == 0 ? kNone : find(text.bytes(), *separator, begin);
    parts.push_back(text.slice(begin, end == kNone ? text.size() : end));
    if (end == kNone) return parts;
    begin = end + separator->size();
  }
}

std::vector<Text> split_lines(const Text& text) {
  const std::string_view bytes = text.bytes();
  spend_decoding(bytes);
  std::vector<Text> lines;
  size_t begin = 0;
  for (size_t i = 0; i < bytes.size();) {
    const Character character = character_at(bytes, i);
    const size_t next = i + (bytes.substr(i).starts_with("\r\n") ? 2 : character.size);
    if (is_any_of(character.code, U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029")) {
      spend(2);
      lines.push_back(text.slice(begin, i));
      begin = next;
    }
    i = next;
  }
  if (begin < bytes.size()) lines.push_back(text.slice(begin, bytes.size()));
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, uint64_t limit) {
  Text out;
  size_t copied = 0;
  for (size_t from = 0; limit-- != 0;) {
    const size_t at = find(text.bytes(), old, from);
    if (at == kNone) break;
    spend();
    out.append(text, copied, at).append(replacement);
    copied = at + old.size();
    if (at == text.size()) break;
    from = old.empty() ? at + character_at(text.bytes(), at).size : copied;
  }
  out.append(text, copied, text.size());
  return out;
}

void append_rewritten(Text& out, const Text& text, const Rewrite& rewrite) {
  spend(text.size() / 4);
  size_t copied = 0;
  for (size_t i = 0; i < text.size();) {
    const Character character = character_at(text.bytes(), i);
    if (const auto substitute = character.code < 0 ? std::nullopt : rewrite(character.code)) {
      out.append(text, copied, i).append(*substitute, text.trust_at(i));
      copied = i + character.size;
    }
    i += character.size;
  }
  out.append(text, copied, text.size());
}

Text change_case(const Text& text, Case style) {
  Text out;
  bool upper = style != Case::kLower;
  append_rewritten(out, text, [&](int32_t code) -> std::optional<std::string> {
    const bool sharp_s = upper && code == U'ß';
    const int32_t changed = upper ? utf8proc_toupper(code) : utf8proc_tolower(code);
    if (style == Case::kSentence) upper = false;
    if (style == Case::kPythonTitle) upper = !is_cased(code);
    if (style == Case::kJinjaTitle) upper = is_space(code) || is_any_of(code, U"-({[<");
    if (sharp_s) return "SS";
    return changed == code ? std::nullopt : std::optional(utf8(changed));
  });
  return out;
}

Text escape_html(const Text& text) {
  Text out;
  append_rewritten(out, text, [](int32_t code) -> std::optional<std::string> {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    if (code == '"' || code == '\'') return formatted("&#{};", code);
    return std::nullopt;
  });
  return out;
}

}  // namespace llamarada::jinja
