// Walks the syntax tree.
#include <utility>

#include "src/base/error.h"
#include "src/text/jinja/builtins.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/objects.h"
#include "src/text/jinja/operators.h"
#include "src/text/jinja/print.h"
#include "src/text/jinja/syntax.h"

namespace llamarada::jinja {
namespace {

// The template, each turn of a loop, each macro call and each `with` has a scope; `if` has none.
struct Scope {
  std::shared_ptr<Scope> parent;
  std::unordered_map<std::string_view, Value> variables;  // the names lie in the syntax tree
};
using ScopePointer = std::shared_ptr<Scope>;

ScopePointer scope_in(ScopePointer parent) {
  spend(4);
  auto scope = std::make_shared<Scope>();
  scope->parent = std::move(parent);
  return scope;
}

enum class Flow { kNext, kBreak, kContinue };

// Gives an undefined result the name under which it was sought.
Value named(Value value, const Expression& expression) {
  return value.is_defined() ? std::move(value) : Value::undefined(expression.name.c_str());
}

class Interpreter {
 public:
  Interpreter(Dict globals, const Dict& variables, int& line)
      : globals_(std::move(globals)), variables_(variables), line_(line) {
    globals_.set_name("namespace", make_function(std::bind_front(&Namespaces::make, &namespaces_)));
  }

  Flow run(const Block& block, const ScopePointer& scope, Text& out) {
    const Nested nested(depth_);
    for (const Statement& statement : block) {
      if (const Flow flow = run(statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

 private:
  Flow run(const Statement& statement, const ScopePointer& scope, Text& out) {
    using enum Statement::Kind;
    spend();
    const std::vector<Expression>& parts = statement.expressions;
    switch (statement.kind) {
      case kOutput:
        append_value(out, evaluate(parts[0], *scope));
        return Flow::kNext;
      case kIf:
        for (size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == parts.size() || evaluate(parts[i], *scope).is_true()) {
            return run(statement.blocks[i], scope, out);
          }
        }
        return Flow::kNext;
      case kFor:
        return run_loop(statement, scope, out);
      case kSet:
        assign(parts[0], evaluate(parts[1], *scope), *scope);
        return Flow::kNext;
      case kSetBlock:
      case kFilterBlock:
        return run_captured(statement, scope, out);
      case kWith: {
        const ScopePointer inner = scope_in(scope);
        for (size_t i = 0; i < parts.size(); i += 2) {
          assign(parts[i], evaluate(parts[i + 1], *scope), *inner);
        }
        return run(statement.blocks[0], inner, out);
      }
      case kMacro:
        define_macro(statement, scope);
        return Flow::kNext;
      case kBreak:
        return Flow::kBreak;
      case kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow run_loop(const Statement& loop, const ScopePointer& scope, Text& out) {
    const Expression &target = loop.expressions[0], &condition = loop.expressions[2];
    const ScopePointer trial = scope_in(scope);
    List kept;
    for (const Value all = iterate(evaluate(loop.expressions[1], *scope));
         const Value& item : all.list()) {
      assign(target, item, *trial);
      if (evaluate(condition, *trial).is_true()) kept.push_back(item);
    }
    if (kept.empty()) return run(loop.blocks[1], scope_in(scope), out);

    const Value items = std::move(kept);
    for (size_t i = 0; i < items.list().size(); ++i) {
      const ScopePointer turn = scope_in(scope);
      turn->variables["loop"] = make_loop(items, i);
      assign(target, items.list()[i], *turn);
      if (run(loop.blocks[0], turn, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  Flow run_captured(const Statement& statement, const ScopePointer& scope, Text& out) {
    const ScopePointer inner = scope_in(scope);
    Text body;
    if (const Flow flow = run(statement.blocks[0], inner, body); flow != Flow::kNext) return flow;
    block_text_ = std::move(body);
    const Value filtered = evaluate(statement.expressions.back(), *inner);
    if (statement.kind == Statement::Kind::kSetBlock) {
      assign(statement.expressions[0], filtered, *scope);
    } else {
      append_value(out, filtered);
    }
    return Flow::kNext;
  }

  void define_macro(const Statement& macro, const ScopePointer& scope) {
    // The scope holds the macro, so a macro that held its scope would never be freed.
    const size_t home = macro_scopes_.size();
    macro_scopes_.push_back(scope);
    const auto call = [this, &macro, home](const Arguments& arguments) {
      return call_macro(macro, scope_in(macro_scopes_[home]), arguments);
    };
    assign(macro.expressions[0], make_function(call), *scope);
  }

  Value call_macro(const Statement& macro, const ScopePointer& scope, const Arguments& arguments) {
    const auto parameters = std::span(macro.expressions).subspan(1);
    std::vector<std::string_view> names;
    for (const Expression& parameter : parameters) names.push_back(parameter.name);
    List values(names.size());
    const std::vector<bool> passed = arguments.bind_into(names, values);
    for (size_t i = 0; i < names.size(); ++i) {
      const Value value = passed[i] ? values[i] : evaluate(parameters[i], *scope);
      scope->variables[names[i]] = named(value, parameters[i]);
    }
    Text out;
    run(macro.blocks[0], scope, out);
    return out;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    spend();
    if (target.kind == Expression::Kind::kVariable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Expression::Kind::kAttribute) {
      Namespaces::set(evaluate(target.operands[0], scope), target.name, value);
    } else {
      const Value items = iterate(value);
      if (items.list().size() != target.operands.size()) {
        fail("cannot unpack {} values into {} names", items.list().size(), target.operands.size());
      }
      for (size_t i = 0; i < target.operands.size(); ++i) {
        assign(target.operands[i], items.list()[i], scope);
      }
    }
  }

  Value look_up(std::string_view name, const Scope& innermost) const {
    for (const Scope* scope = &innermost; scope; scope = scope->parent.get()) {
      spend();
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    const Value* value = variables_.find_name(name);
    if (!value) value = globals_.find_name(name);
    return value ? *value : Value();
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using enum Expression::Kind;
    const Nested nested(depth_);
    spend();
    line_ = expression.line;
    const auto operand = [&](size_t i) { return evaluate(expression.operands[i], scope); };
    switch (expression.kind) {
      case kConstant:
        return expression.constant;
      case kVariable:
        return named(look_up(expression.name, scope), expression);
      case kBlockText:
        return block_text_;
      case kKeyword:
        return operand(0);
      case kNot:
        return !operand(0).is_true();
      case kAnd:
      case kOr: {
        Value left = operand(0);
        return left.is_true() == (expression.kind == kOr) ? std::move(left) : operand(1);
      }
      case kConditional:
        return operand(operand(0).is_true() ? 1 : 2);
      case kComparison: {
        Value left = operand(0);
        for (size_t i = 1; i < expression.operands.size(); ++i) {
          Value right = operand(i);
          if (!compare(expression.operands[i].name, left, right)) return false;
          left = std::move(right);
        }
        return true;
      }
      default:
        return apply(expression, evaluate_operands(expression, scope));
    }
  }

  Arguments evaluate_operands(const Expression& expression, const Scope& scope) {
    Arguments values;
    values.positional.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands) {
      if (operand.kind == Expression::Kind::kKeyword) {
        values.named.emplace_back(operand.name, evaluate(operand, scope));
      } else {
        values.positional.push_back(evaluate(operand, scope));
      }
    }
    line_ = expression.line;
    return values;
  }

  // The kinds of expression that need all of their operands.
  static Value apply(const Expression& expression, Arguments operands) {
    using enum Expression::Kind;
    List& values = operands.positional;
    switch (expression.kind) {
      case kList:
        return std::move(values);
      case kTuple:
        return {std::move(values), Value::Kind::kTuple};
      case kDict: {
        Dict dict;
        for (size_t i = 0; i < values.size(); i += 2) dict.set(values[i], values[i + 1]);
        return dict;
      }
      case kAttribute:
        return named(get_attribute(values[0], expression.name), expression);
      case kItem:
        return named(get_item(values[0], values[1]), expression);
      case kSlice:
        return get_slice(values[0], values[1], values[2], values[3]);
      case kArithmetic:
        return calculate(expression.name, values[0], values[1]);
      case kFilter:
        return apply_filter(expression.name, values[0], operands.without_first(1));
      case kTest:
        return apply_test(expression.name, values[0], operands.without_first(1));
      default:
        if (!values[0].object()) values[0].expected("a supported function or method");
        return values[0].object()->call(operands.without_first(1));
    }
  }

  Namespaces namespaces_;
  Dict globals_;
  const Dict& variables_;
  std::vector<ScopePointer> macro_scopes_;
  Value block_text_;
  int& line_;
  int depth_ = 0;
};

}  // namespace

Text execute(const Block& program, const Dict& variables, std::time_t now, int& line) {
  Text out;
  Interpreter(global_functions(now), variables, line).run(program, scope_in(nullptr), out);
  return out;
}

}  // namespace llamarada::jinja
