#include "src/text/jinja/builtins.h"

#include <algorithm>

#include "src/base/error.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/operators.h"
#include "src/text/jinja/print.h"

namespace llamarada::jinja {
namespace {

class Function : public Object {
 public:
  Function(std::function<Value(const Arguments&)> body, int depth)
      : body_(std::move(body)), depth_(depth) {}
  const char* description() const override { return "a function"; }
  int depth() const override { return depth_; }
  Value call(const Arguments& arguments) const override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
  int depth_;
};

Value range(const Arguments& arguments) {
  constexpr size_t kMaxItems = 100'000;  // as in Jinja's sandbox
  const auto [first, second, third] = arguments.bind("", "", "");
  const int64_t stop = (second.is_defined() ? second : first).integer();
  const int64_t step = third.integer_or(1);
  if (step == 0) fail("the step of range is zero");
  List items;
  for (int64_t i = second.is_defined() ? first.integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxItems) fail("a range has more than {} items", kMaxItems);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return items;
}

Value raise_exception(const Arguments& arguments) {
  const auto [message] = arguments.bind("message");
  fail("the template says {}", in_quotes(to_text(message).bytes()));
}

Value format_time(std::time_t now, const Arguments& arguments) {
  const auto [format] = arguments.bind("format");
  constexpr size_t kMaxBytes = 1024;
  spend_bytes(kMaxBytes + format.bytes().size());
  // strftime answers 0 both for an empty result and for one too long; the mark tells them apart.
  const std::string marked = std::string(format.bytes()) + ".";
  std::tm local{};
  char buffer[kMaxBytes];
  const size_t size = std::strftime(buffer, kMaxBytes, marked.c_str(), localtime_r(&now, &local));
  if (size == 0) fail("strftime_now gives more than {} bytes", kMaxBytes);
  return Text({buffer, size - 1}, Trust::kUntrusted);
}

}  // namespace

std::vector<bool> Arguments::bind_into(std::span<const std::string_view> names,
                                       std::span<Value> values) const {
  if (positional.size() > names.size()) {
    fail("{} arguments are passed where at most {} are supported", positional.size(), names.size());
  }
  spend(names.size() * (1 + named.size()));
  std::copy(positional.begin(), positional.end(), values.begin());
  std::vector<bool> passed(positional.size(), true);
  passed.resize(names.size());
  for (const auto& [name, value] : named) {
    const size_t i = std::find(names.begin(), names.end(), name) - names.begin();
    if (i == names.size()) fail("the argument '{}' is not supported", name);
    if (passed[i]) fail("the argument '{}' is passed twice", name);
    values[i] = value;
    passed[i] = true;
  }
  return passed;
}

const Value* Arguments::find(std::string_view name) const {
  spend(named.size());
  for (const auto& argument : named) {
    if (argument.first == name) return &argument.second;
  }
  return nullptr;
}

Arguments Arguments::without_first(size_t count) const {
  spend(positional.size() + named.size());
  return {List(positional.begin() + std::min(count, positional.size()), positional.end()), named};
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& row : table) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

Value make_function(std::function<Value(const Arguments&)> body, int depth) {
  spend(2);
  return {std::make_shared<Function>(std::move(body), depth)};
}

Dict dict_from(const Arguments& arguments) {
  const auto [source] = Arguments{arguments.positional, {}}.bind("");
  const Value pairs = source.is_dict() ? call_method("items", source, {}) : iterate(source);
  Dict dict;
  for (const Value& pair : pairs.list()) {
    if (pair.list().size() != 2) pair.expected("a pair");
    dict.set(pair.list()[0], pair.list()[1]);
  }
  for (const auto& [name, value] : arguments.named) dict.set_name(name, value);
  return dict;
}

Dict global_functions(std::time_t now) {
  Dict globals;
  globals.set_name("range", make_function(range));
  globals.set_name("dict", make_function(dict_from));
  globals.set_name("raise_exception", make_function(raise_exception));
  globals.set_name("strftime_now", make_function(std::bind_front(format_time, now)));
  return globals;
}

}  // namespace llamarada::jinja
