#include "src/text/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "src/base/error.h"
#include "src/base/plain_text.h"
#include "src/text/jinja/print.h"
#include "src/text/jinja/strings.h"

namespace llamarada::jinja {
namespace {

using Kind = Lexeme::Kind;
constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxNameBytes = 255;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return c == '_' || std::isalnum(static_cast<unsigned char>(c)); }

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNone && !is_one_of(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
      data_before(tag);
      if (tag == kNone) break;
      if (const size_t size = size_of_bare_tag(0, "raw")) {
        raw_block(size);
      } else if (rest_[1] == '#') {
        comment();
      } else {
        code(rest_[1] == '{' ? "}}" : "%}");
      }
    }
    add(Kind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  char at(size_t i) const { return i < rest_.size() ? rest_[i] : '\0'; }
  bool is_one_of(size_t i, std::string_view set) const { return set.find(at(i)) != kNone; }
  size_t after_spaces(size_t i) const { return rest_.size() - strip_left(rest_.substr(i)).size(); }
  size_t after_sign(size_t i) const { return i + is_one_of(i, "+-"); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void add(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  // `{%-` strips all the white space before it; `{%` and `{#` strip their line's indentation.
  void data_before(size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    if (tag != kNone && at(tag + 2) == '-') {
      text = strip_right(text);
    } else if (tag != kNone && at(tag + 2) != '+' && at(tag + 1) != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size() + line_start;
      const bool starts_line = offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && strip_left(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) add(Kind::kData, text);
    take(tag);
  }

  // Takes a tag up to its end. `-%}` strips all the white space after it; `%}` and `#}` a newline.
  void close_tag(size_t size, bool trims_newline) {
    const char sign = size > 2 ? at(size - 3) : '\0';
    take(size);
    if (sign == '-') take(after_spaces(0));
    if (sign != '-' && sign != '+' && trims_newline && at(0) == '\n') take(1);
  }

  void comment() {
    take(after_sign(2));
    const size_t end = rest_.find("#}");
    if (end == kNone) fail("a comment is not closed");
    close_tag(end + 2, true);
  }

  // The size of `{% name %}` if that is at `start`, or else 0.
  size_t size_of_bare_tag(size_t start, std::string_view name) const {
    if (at(start + 1) != '%') return 0;
    size_t i = after_spaces(after_sign(start + 2));
    if (!rest_.substr(i).starts_with(name)) return 0;
    i = after_sign(after_spaces(i + name.size()));
    return rest_.substr(i).starts_with("%}") ? i + 2 - start : 0;
  }

  void raw_block(size_t opening_size) {
    close_tag(opening_size, false);
    for (size_t tag = 0; (tag = rest_.find("{%", tag)) != kNone; ++tag) {
      if (const size_t size = size_of_bare_tag(tag, "endraw")) {
        data_before(tag);
        return close_tag(size, true);
      }
    }
    fail("'raw' has no 'endraw'");
  }

  void code(std::string_view closing) {
    add(Kind::kSymbol, rest_.substr(0, 2));
    take(after_sign(2));
    for (int open_brackets = 0;;) {
      take(after_spaces(0));
      if (rest_.empty()) fail("a tag is not closed with {}", closing);
      const size_t end = after_sign(0);
      if (open_brackets <= 0 && rest_.substr(end).starts_with(closing)) {
        add(Kind::kSymbol, closing);
        return close_tag(end + 2, closing == "%}");
      }
      open_brackets += is_one_of(0, "([{") - is_one_of(0, ")]}");
      if (is_one_of(0, "'\"")) {
        string();
      } else if (is_digit(at(0))) {
        number();
      } else if (is_word(at(0))) {
        name();
      } else {
        symbol();
      }
    }
  }

  void name() {
    const size_t size = std::ranges::find_if_not(rest_, is_word) - rest_.begin();
    if (size > kMaxNameBytes) fail("a name is longer than {} characters", kMaxNameBytes);
    add(Kind::kName, take(size));
  }

  void number() {
    const auto after_digits = [&](size_t i) {
      while (is_digit(at(i)) || (at(i) == '_' && is_digit(at(i + 1)))) ++i;
      return i;
    };
    size_t end = after_digits(0);
    const bool is_index = lexemes_.back().text == ".";  // as in rows.0.1
    if (!is_index && at(end) == '.' && is_digit(at(end + 1))) end = after_digits(end + 1);
    if (is_one_of(end, "eE") && is_digit(at(after_sign(end + 1)))) {
      end = after_digits(after_sign(end + 1));
    }
    add(Kind::kNumber, take(end));
    std::erase(lexemes_.back().text, '_');
  }

  void symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return add(Kind::kSymbol, take(2));
    }
    if (!is_one_of(0, "+-*/%~[](){}<>=.:|,")) {
      fail("unexpected {}", in_quotes(rest_.substr(0, character_at(rest_, 0).size)));
    }
    add(Kind::kSymbol, take(1));
  }

  void string() {
    const char quote = take(1)[0];
    std::string text;
    while (at(0) != quote) {
      if (rest_.empty()) fail("a string is not closed");
      const char c = take(1)[0];
      text += c == '\\' ? escape() : std::string(1, c);
    }
    take(1);
    add(Kind::kString, text);
  }

  // What follows a backslash, by Python's rules.
  std::string escape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"", kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (is_one_of(0, kLetters)) return {kMeanings[kLetters.find(take(1)[0])]};
    if (at(0) == '\n') return take(1), "";
    if (at(0) == 'N') fail("the escape \\N is not supported");
    const bool octal = is_one_of(0, "01234567");
    if (!octal && !is_one_of(0, "xuU")) return "\\";
    const size_t width = octal ? 3 : at(0) == 'x' ? 2 : at(0) == 'u' ? 4 : 8;
    const std::string_view digits = rest_.substr(octal ? 0 : 1, width);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr;
    if ((!octal && end != digits.begin() + width) || code > 0x10ffff || code >> 11 == 0x1b) {
      fail("the escape {} names no character", in_quotes(rest_.substr(0, width + 1)));
    }
    take(end - rest_.begin());
    return utf8(static_cast<int32_t>(code));
  }

  std::string_view source_, rest_;
  int& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  std::string text = with_lf_endings(source);
  if (text.ends_with('\n')) text.pop_back();  // as Jinja does
  return Lexer(text, line).run();
}

}  // namespace llamarada::jinja
