// Cuts a template into lexemes, and applies its white space rules on the way.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace llamarada::jinja {

struct Lexeme {
  enum class Kind {
    kData,    // text between tags
    kSymbol,  // an operator or bracket, or one of {{ }} {% %}
    kName,
    kString,  // with its escapes decoded
    kNumber,
    kEnd,
  };
  Kind kind;
  std::string text;
  int line;
};

// The last lexeme is kEnd. `line` follows the work, so that it locates an Error.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace llamarada::jinja
