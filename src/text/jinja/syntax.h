// A parsed template.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "src/text/jinja/value.h"

namespace llamarada::jinja {

struct Expression {
  enum class Kind {  // operands:
    kConstant,
    kVariable,     // `name`
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value, ...
    kAttribute,    // self; looks up `name`
    kItem,         // self, key
    kSlice,        // self, start, stop, step
    kCall,         // function, arguments
    kFilter,       // self, arguments; applies `name`
    kTest,         // self, arguments; applies `name`
    kKeyword,      // value; an argument or a macro's parameter called `name`
    kArithmetic,   // left, right; `name` is the operator
    kComparison,   // first, then a kKeyword for each link of the chain, named by its operator
    kNot,          // value
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // condition, then, else
    kBlockText,    // stands for the rendered body of a `set` or `filter` block
  };

  Kind kind = Kind::kConstant;
  int line = 0;
  std::string name = {};
  std::vector<Expression> operands = {};
  Value constant = {};
  int depth = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind {  // expressions; blocks:
    kOutput,         // value
    kIf,             // one condition for each block, but for a last `else`
    kFor,            // target, items, condition; body, else
    kSet,            // target, value
    kSetBlock,       // target, filters over kBlockText; body
    kFilterBlock,    // filters over kBlockText; body
    kWith,           // target, value, target, value, ...; body
    kMacro,          // target, then a kKeyword with its default for each parameter; body
    kBreak,
    kContinue,
  };

  Kind kind;
  std::vector<Expression> expressions = {};
  std::vector<Block> blocks = {};
};

// In both, `line` follows the work, so that it locates an Error.
Block parse(std::string_view source, int& line);
Text execute(const Block& program, const Dict& variables, std::time_t now, int& line);

}  // namespace llamarada::jinja
