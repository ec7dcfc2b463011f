// Recursive descent over the lexemes inside a tag.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "src/text/jinja/lexer.h"
#include "src/text/jinja/syntax.h"

namespace llamarada::jinja {

class ExpressionParser {
 public:
  ExpressionParser(std::vector<Lexeme> lexemes, int& line)
      : lexemes_(std::move(lexemes)), line_(line) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& next();
  // `word` is a symbol or a keyword.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void unexpected(std::string_view wanted);

  // From the loosest binding to the tightest. A `tuple_of` has no brackets, and is its only item if
  // it has no comma.
  using Rule = Expression (ExpressionParser::*)();
  Expression tuple_of(Rule item);
  Expression conditional();
  Expression disjunction();
  Expression filter(Expression self);  // what follows a `|`
  Expression primary();

  Expression constant(Value value) const;
  template <class... Operands>
  Expression node(Expression::Kind kind, std::string name, Operands... operands) const {
    Expression parent{kind, line_, std::move(name)};
    (add(parent, std::move(operands)), ...);
    return parent;
  }

 private:
  static void add(Expression& parent, Expression operand);

  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(size_t level);
  Expression filtered_term();
  Expression signed_term();
  Expression postfix(Expression self);
  Expression subscript(Expression self);
  Expression test(Expression self);
  Expression arguments(Expression call);
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression number(const std::string& digits) const;

  std::vector<Lexeme> lexemes_;
  size_t position_ = 0;
  int& line_;
  int depth_ = 0;
};

}  // namespace llamarada::jinja
