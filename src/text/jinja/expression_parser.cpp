#include "src/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "src/base/error.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/print.h"

namespace llamarada::jinja {
namespace {

using Kind = Expression::Kind;

// Loosest first. In Jinja all group to the left, ** too.
constexpr std::array<std::string_view, 4> kArithmeticLevels[] = {
    {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
constexpr std::string_view kComparisons[] = {"==", "!=", "<", "<=", ">", ">=", "in"};

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++position_;
  line_ = lexeme.line;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::kSymbol || lexeme.kind == Lexeme::Kind::kName) &&
         lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(in_quotes(word));
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Lexeme::Kind::kName) unexpected("a name");
  return next().text;
}

void ExpressionParser::unexpected(std::string_view wanted) {
  const Lexeme& found = next();
  fail("expected {}, found {}", wanted,
       found.kind == Lexeme::Kind::kEnd ? "the end" : in_quotes(found.text));
}

Expression ExpressionParser::constant(Value value) const {
  return {.line = line_, .constant = std::move(value)};
}

void ExpressionParser::add(Expression& parent, Expression operand) {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  check_depth(parent.depth);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::tuple_of(Rule item) {
  Expression first = (this->*item)();
  if (!sees(",")) return first;
  Expression tuple = node(Kind::kTuple, "", std::move(first));
  while (accept(",") && !sees(")") && !sees("}}") && !sees("%}")) add(tuple, (this->*item)());
  return tuple;
}

Expression ExpressionParser::conditional() {
  const Nested nested(depth_);
  Expression value = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression otherwise = accept("else") ? conditional() : constant({});
    value =
        node(Kind::kConditional, "", std::move(condition), std::move(value), std::move(otherwise));
  }
  return value;
}

Expression ExpressionParser::disjunction() {
  Expression left = conjunction();
  while (accept("or")) left = node(Kind::kOr, "", std::move(left), conjunction());
  return left;
}

Expression ExpressionParser::conjunction() {
  Expression left = negation();
  while (accept("and")) left = node(Kind::kAnd, "", std::move(left), negation());
  return left;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(depth_);
  return node(Kind::kNot, "", negation());
}

Expression ExpressionParser::comparison() {
  Expression chain = node(Kind::kComparison, "", arithmetic(0));
  for (;;) {
    const bool negated = sees("not") && sees("in", 1) && accept("not");
    if (std::ranges::none_of(kComparisons, [&](auto symbol) { return sees(symbol); })) break;
    const std::string symbol = formatted("{}{}", negated ? "not " : "", next().text);
    add(chain, node(Kind::kKeyword, symbol, arithmetic(0)));
  }
  return std::move(chain.operands.size() == 1 ? chain.operands[0] : chain);
}

Expression ExpressionParser::arithmetic(size_t level) {
  if (level == std::size(kArithmeticLevels)) return filtered_term();
  Expression left = arithmetic(level + 1);
  while (std::ranges::any_of(kArithmeticLevels[level], [&](auto symbol) { return sees(symbol); })) {
    const std::string symbol = next().text;
    left = node(Kind::kArithmetic, symbol, std::move(left), arithmetic(level + 1));
  }
  return left;
}

Expression ExpressionParser::filtered_term() {
  Expression term = signed_term();
  while (sees("|") || sees("is")) {
    term = next().text == "|" ? filter(std::move(term)) : test(std::move(term));
  }
  return term;
}

Expression ExpressionParser::signed_term() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Nested nested(depth_);
  const std::string sign = next().text;
  return node(Kind::kArithmetic, sign, constant(0), signed_term());
}

Expression ExpressionParser::postfix(Expression self) {
  for (;;) {
    if (accept("[")) {
      self = subscript(std::move(self));
    } else if (sees("(")) {
      self = arguments(node(Kind::kCall, "", std::move(self)));
    } else if (!accept(".")) {
      return self;
    } else if (peek().kind == Lexeme::Kind::kNumber) {
      self = node(Kind::kItem, "", std::move(self), primary());
    } else {
      self = node(Kind::kAttribute, expect_name(), std::move(self));
    }
  }
}

Expression ExpressionParser::subscript(Expression self) {
  const auto bound = [&] {
    return sees(":") || sees("]") ? constant(Value::none()) : conditional();
  };
  const std::string key = peek().kind == Lexeme::Kind::kString ? peek().text : "";
  Expression access = node(Kind::kItem, key, std::move(self), bound());
  if (accept(":")) {
    access.kind = Kind::kSlice;
    add(access, bound());
    add(access, accept(":") ? bound() : constant(Value::none()));
  }
  expect("]");
  return access;
}

Expression ExpressionParser::filter(Expression self) {
  return arguments(node(Kind::kFilter, expect_name(), std::move(self)));
}

Expression ExpressionParser::test(Expression self) {
  const bool negated = accept("not");
  Expression test = node(Kind::kTest, expect_name(), std::move(self));
  // One argument needs no brackets: `n is divisibleby 3`.
  const bool starts_value = peek().kind != Lexeme::Kind::kSymbol || sees("[") || sees("{");
  if (starts_value && !sees("else") && !sees("or") && !sees("and")) {
    add(test, postfix(primary()));
  } else {
    test = arguments(std::move(test));
  }
  return negated ? node(Kind::kNot, "", std::move(test)) : std::move(test);
}

Expression ExpressionParser::arguments(Expression call) {
  if (!accept("(")) return call;
  while (!sees(")")) {
    if (sees("*") || sees("**")) fail("unpacking arguments with {} is not supported", next().text);
    if (sees("=", 1)) {
      const std::string name = expect_name();
      next();
      add(call, node(Kind::kKeyword, name, conditional()));
    } else {
      add(call, conditional());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

Expression ExpressionParser::collection(Kind kind, std::string_view closing) {
  Expression items = node(kind, "");
  while (!sees(closing)) {
    add(items, conditional());
    if (kind == Kind::kDict) {
      expect(":");
      add(items, conditional());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return items;
}

Expression ExpressionParser::number(const std::string& digits) const {
  const auto read = [&](auto value) {
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
      fail("the number {} is out of range", in_quotes(digits));
    }
    return constant(value);
  };
  return digits.find_first_of(".eE") == std::string::npos ? read(int64_t{}) : read(double{});
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return constant(true);
  if (accept("false") || accept("False")) return constant(false);
  if (accept("none") || accept("None")) return constant(Value::none());
  if (peek().kind == Lexeme::Kind::kName) return node(Kind::kVariable, next().text);
  if (peek().kind == Lexeme::Kind::kNumber) return number(next().text);
  if (peek().kind == Lexeme::Kind::kString) {
    Text text;
    while (peek().kind == Lexeme::Kind::kString) text.append(next().text);
    return constant(std::move(text));
  }
  if (accept("[")) return collection(Kind::kList, "]");
  if (accept("{")) return collection(Kind::kDict, "}");
  if (!accept("(")) unexpected("a value");
  Expression inner = sees(")") ? node(Kind::kTuple, "") : tuple_of(&ExpressionParser::conditional);
  expect(")");
  return inner;
}

}  // namespace llamarada::jinja
