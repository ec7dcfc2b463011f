#include "src/text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>

#include "src/base/error.h"
#include "src/text/unicode.h"

namespace llamarada {
namespace {

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string error_text(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

// Patterns are written for Oniguruma. Its `\s` is White_Space, while PCRE2's also takes U+180E, and
// syntax that the two read differently is refused.
std::string to_pcre2(std::string_view pattern) {
  std::string out;
  bool in_class = false;
  bool in_count = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view next = pattern.substr(at, 2);
    if ((!in_class && next == "(*") || next == "\\h" || next == "\\H" || next == "{," ||
        (in_count && next == "}+") || (in_class && (next == "&&" || next[0] == '['))) {
      fail("the tokenizer's split pattern uses {:?}, which is not supported; use another tokenizer",
           next);
    }
    if (next[0] == '\\') {
      out += next == "\\s" ? "\\p{White_Space}" : next == "\\S" ? "\\P{White_Space}" : next;
      in_count = false;
      ++at;
      continue;
    }
    if (next[0] == '[' || next[0] == ']') in_class = next[0] == '[';
    if (next[0] == '{') in_count = !in_class && next.back() >= '0' && next.back() <= '9';
    if (next[0] == '}') in_count = false;
    out += next[0];
  }
  return out;
}

void split_valid(const pcre2_code* code, pcre2_match_data* match, std::string_view text,
                 std::vector<std::string_view>& words) {
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match);
  size_t done = 0;
  const auto cut = [&](size_t at) {
    if (at <= done) return;
    words.push_back(text.substr(done, at - done));
    done = at;
  };
  while (done < text.size()) {
    const int status = pcre2_match(code, units(text), text.size(), done,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY_ATSTART, match, nullptr);
    if (status == PCRE2_ERROR_NOMATCH || (status >= 0 && bounds[1] <= done)) break;
    if (status < 0) {
      fail("the tokenizer's split pattern gave up on this text ({}); break up very long words",
           error_text(status));
    }
    cut(bounds[0]);
    cut(bounds[1]);
  }
  cut(text.size());
}

}  // namespace

Splitter::Splitter(const std::string& pattern) {
  const std::string source = to_pcre2(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(units(source), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    fail("the tokenizer's split pattern is not valid ({}); download the tokenizer again",
         error_text(error));
  }
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where it cannot, PCRE2 interprets
}

void Splitter::split(std::vector<std::string_view>& words) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  std::vector<std::string_view> parts;
  for (std::string_view word : words) {
    while (!word.empty()) {
      size_t size = valid_utf8_prefix(word);
      if (size > 0) {
        split_valid(code_.get(), match.get(), word.substr(0, size), parts);
      } else {
        while (size < word.size() && !first_character(word.substr(size)).valid()) ++size;
        parts.push_back(word.substr(0, size));
      }
      word.remove_prefix(size);
    }
  }
  words.swap(parts);
}

}  // namespace llamarada
