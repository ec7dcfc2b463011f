// From lexemes to statements.
#include <algorithm>

#include "src/base/error.h"
#include "src/text/jinja/expression_parser.h"
#include "src/text/jinja/limits.h"

namespace llamarada::jinja {
namespace {

using Kind = Statement::Kind;

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Stops with one of `endings` as the next lexeme or, if there are none, at the end.
  Block block(std::initializer_list<std::string_view> endings) {
    const Nested nested(block_depth_);
    Block statements;
    while (peek().kind != Lexeme::Kind::kEnd) {
      if (peek().kind == Lexeme::Kind::kData) {
        statements.push_back({Kind::kOutput, {constant(Text(next().text))}});
      } else if (accept("{{")) {
        statements.push_back({Kind::kOutput, {value()}});
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(endings, [&](auto name) { return sees(name); })) return statements;
        statements.push_back(tag(expect_name()));
        expect("%}");
      }
    }
    if (endings.size() > 0) unexpected(formatted("'{}'", std::rbegin(endings)[0]));
    return statements;
  }

 private:
  Statement tag(const std::string& name) {
    if (name == "if") return if_tag();
    if (name == "for") return for_tag();
    if (name == "set") return set_tag();
    if (name == "macro") return macro_tag();
    if (name == "with") return with_tag();
    if (name == "filter") return closed({Kind::kFilterBlock, {filters(true)}}, "endfilter");
    // Marks the assistant's text for training; to a prompt it is only a scope.
    if (name == "generation") return closed({Kind::kWith}, "endgeneration");
    if (name == "break" || name == "continue") {
      if (!in_loop_) fail("'{}' is outside a loop", name);
      return {name == "break" ? Kind::kBreak : Kind::kContinue};
    }
    if (name.starts_with("end") || name == "else" || name == "elif") fail("unexpected '{}'", name);
    fail("the tag '{}' is not supported", name);
  }

  Block body(std::initializer_list<std::string_view> endings) {
    expect("%}");
    return block(endings);
  }

  Statement closed(Statement statement, std::string_view ending) {
    statement.blocks.push_back(body({ending}));
    expect(ending);
    return statement;
  }

  Statement if_tag() {
    Statement statement{Kind::kIf};
    do {
      statement.expressions.push_back(tuple_of(&Parser::disjunction));
      statement.blocks.push_back(body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) statement.blocks.push_back(body({"endif"}));
    expect("endif");
    return statement;
  }

  Statement for_tag() {
    Statement statement{Kind::kFor, {target()}};
    expect("in");
    statement.expressions.push_back(tuple_of(&Parser::disjunction));
    statement.expressions.push_back(accept("if") ? conditional() : constant(true));
    if (accept("recursive")) fail("a 'recursive' loop is not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    statement.blocks.push_back(body({"else", "endfor"}));
    in_loop_ = was_in_loop;
    statement.blocks.push_back(accept("else") ? body({"endfor"}) : Block());
    expect("endfor");
    return statement;
  }

  Statement set_tag() {
    Expression destination = target();
    if (accept(".")) {
      destination = node(Expression::Kind::kAttribute, expect_name(), std::move(destination));
    }
    if (accept("=")) return {Kind::kSet, {std::move(destination), value()}};
    return closed({Kind::kSetBlock, {std::move(destination), filters(false)}}, "endset");
  }

  Statement with_tag() {
    Statement statement{Kind::kWith};
    while (!sees("%}")) {
      statement.expressions.push_back(target());
      expect("=");
      statement.expressions.push_back(conditional());
      if (!accept(",")) break;
    }
    return closed(std::move(statement), "endwith");
  }

  Statement macro_tag() {
    Statement statement{Kind::kMacro, {node(Expression::Kind::kVariable, expect_name())}};
    expect("(");
    while (!sees(")")) {
      const std::string name = expect_name();
      statement.expressions.push_back(
          node(Expression::Kind::kKeyword, name, accept("=") ? conditional() : constant({})));
      if (!accept(",")) break;
    }
    expect(")");
    const bool was_in_loop = std::exchange(in_loop_, false);
    statement = closed(std::move(statement), "endmacro");
    in_loop_ = was_in_loop;
    return statement;
  }

  Expression value() { return tuple_of(&Parser::conditional); }

  Expression target() {
    Expression names = tuple_of(&Parser::primary);
    check_assignable(names);
    return names;
  }

  static void check_assignable(const Expression& target) {
    if (target.kind == Expression::Kind::kVariable) return;
    if (target.kind != Expression::Kind::kTuple) fail("only names can be assigned to");
    for (const Expression& name : target.operands) check_assignable(name);
  }

  Expression filters(bool without_first_bar) {
    Expression text = node(Expression::Kind::kBlockText, "");
    while (std::exchange(without_first_bar, false) || accept("|")) text = filter(std::move(text));
    return text;
  }

  int block_depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, int& line) {
  return Parser(lex(source, line), line).block({});
}

}  // namespace llamarada::jinja
