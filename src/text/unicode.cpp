#include "src/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace llamarada {
namespace {

constexpr int32_t kFirstCombiningMark = 0x300;  // nothing below it joins the character before it
constexpr int32_t kHangulOYae =
    0x11A7;  // joins nothing, but utf8proc 2.8 drops it after a syllable

bool is_white_space(Character character) {
  const int32_t code = character.code;
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_NFC in its three steps, as its own ordering of marks takes quadratic time.
void append_nfc(std::string_view text, std::vector<int32_t>& codes, std::string& out) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  codes.clear();
  while (!text.empty()) {
    const Character character = first_character(text);
    std::array<int32_t, 4> parts{};  // the longest canonical decomposition
    const auto count =
        utf8proc_decompose_char(character.code, parts.data(), parts.size(), kOptions, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.size);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), combining_class);
    const auto end = std::find_if_not(marks, codes.end(), combining_class);
    std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }
  const auto count = std::ssize(codes);
  codes.push_back(0);  // room for the terminator that re-encoding in place writes
  const auto size = utf8proc_reencode(codes.data(), count, kOptions);
  out.append(reinterpret_cast<const char*>(codes.data()), size);
}

}  // namespace

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_white_space(first_character(text))) {
    text.remove_prefix(first_character(text).size);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  size_t end = 0;
  for (size_t at = 0; at < text.size();) {
    const Character character = first_character(text.substr(at));
    at += character.size;
    if (!is_white_space(character)) end = at;
  }
  return text.substr(0, end);
}

std::string to_nfc(std::string_view text) {
  std::string out;
  std::vector<int32_t> codes;
  while (!text.empty()) {
    // A character, and all that follow and might join it.
    const Character first = first_character(text);
    size_t size = first.size;
    while (first.valid() && size < text.size()) {
      const Character next = first_character(text.substr(size));
      if (next.code < kFirstCombiningMark || next.code == kHangulOYae) break;
      size += next.size;
    }
    if (size == 1) {
      out += text.front();
    } else {
      append_nfc(text.substr(0, size), codes, out);
    }
    text.remove_prefix(size);
  }
  return out;
}

std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view kMarker = "▁";
  std::string out;
  for (size_t at = text.find(kMarker); at != std::string_view::npos; at = text.find(kMarker)) {
    out.append(text.substr(0, at)).push_back(' ');
    text.remove_prefix(at + kMarker.size());
  }
  out.append(text);
  return out;
}

}  // namespace llamarada
