#include "src/text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "src/base/error.h"
#include "src/text/jinja/builtins.h"
#include "src/text/jinja/limits.h"
#include "src/text/jinja/print.h"
#include "src/text/jinja/strings.h"

namespace llamarada::jinja {
namespace {

using Kind = Value::Kind;

int64_t calculate_integers(std::string_view symbol, int64_t a, int64_t b) {
  __extension__ using Wide = __int128;
  const auto narrow = [](Wide result) {
    if (result != static_cast<int64_t>(result)) fail("an integer needs more than 64 bits");
    return static_cast<int64_t>(result);
  };
  if (symbol == "+") return narrow(Wide{a} + b);
  if (symbol == "-") return narrow(Wide{a} - b);
  if (symbol == "*") return narrow(Wide{a} * b);
  if (symbol == "**") {
    int64_t power = 1;
    for (spend(b); b > 0; --b) power = narrow(Wide{power} * a);
    return power;
  }
  const Wide remainder = (Wide{a} % b + b) % b;  // takes the divisor's sign
  return narrow(symbol == "%" ? remainder : (a - remainder) / b);
}

Value calculate_numbers(std::string_view symbol, const Value& left, const Value& right) {
  const double a = left.number(), b = right.number();
  if (b == 0 && (symbol[0] == '/' || symbol == "%")) fail("division by zero");
  if (symbol == "/") return a / b;
  if (left.is_integer() && right.is_integer() && (symbol != "**" || b >= 0)) {
    return calculate_integers(symbol, left.integer(), right.integer());
  }
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value add_strings(const Value& left, const Value& right) {
  const bool markup = left.kind() == Kind::kMarkup || right.kind() == Kind::kMarkup;
  Text sum;
  for (const Value* part : {&left, &right}) {
    if (markup && part->kind() != Kind::kMarkup) {
      sum.append(escape_html(part->text()));
    } else {
      sum.append(part->text());
    }
  }
  return {std::move(sum), markup ? Kind::kMarkup : Kind::kString};
}

void extend(List& list, const List& more) {
  spend(1 + more.size());
  list.insert(list.end(), more.begin(), more.end());
}

Value repeat(const Value& self, int64_t count) {
  if (self.is_string()) {
    Text text;
    for (; count > 0 && !self.text().empty(); --count) text.append(self.text());
    return {std::move(text), self.kind()};
  }
  List list;
  for (; count > 0; --count) extend(list, self.list());
  return {std::move(list), self.kind()};
}

bool is_indexable(const Value& self) {
  return self.is_string() || self.kind() == Kind::kList || self.kind() == Kind::kTuple;
}

bool are_like_lists(const Value& left, const Value& right) {
  return left.is_list() && left.kind() == right.kind();
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find(container.bytes(), item.bytes()) != std::string::npos;
  if (container.is_dict()) return container.dict().find(item) != nullptr;
  const Value items = iterate(container);
  return std::any_of(items.list().begin(), items.list().end(),
                     [&](const Value& other) { return equal(item, other); });
}

Value find_attribute(const Value& self, std::string_view name) {
  if (const Object* object = self.object()) return object->attribute(name);
  const Builtin* method = find_method(self, name);
  if (!method) return {};
  return make_function(std::bind_front(method->apply, self), self.depth());
}

// The positions first, first + step, ... that a slice of `size` items visits.
struct Stride {
  int64_t first, step, count;
};

Stride stride_of(int64_t size, const Value& start, const Value& stop, const Value& step_value) {
  const int64_t step = std::clamp(step_value.integer_or(1), -size - 1, size + 1);
  if (step == 0) fail("the step of a slice is zero");
  const int64_t low = step > 0 ? 0 : -1, high = size + low;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.kind() == Kind::kNone) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const int64_t first = bound(start, step > 0 ? low : high);
  const int64_t end = bound(stop, step > 0 ? high : low);
  return {first, step, std::max<int64_t>(0, (end - first + step - (step > 0 ? 1 : -1)) / step)};
}

}  // namespace

Value calculate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return add_strings(to_text(left), to_text(right));
  if (left.is_number() && right.is_number()) return calculate_numbers(symbol, left, right);
  if (symbol == "+" && left.is_string() && right.is_string()) return add_strings(left, right);
  if (symbol == "+" && are_like_lists(left, right)) {
    List sum;
    extend(sum, left.list());
    extend(sum, right.list());
    return {std::move(sum), left.kind()};
  }
  if (symbol == "*" && is_indexable(left)) return repeat(left, right.integer());
  if (symbol == "*" && is_indexable(right)) return repeat(right, left.integer());
  if (symbol == "%" && left.is_string()) {
    return format_percent(left.text(), right.kind() == Kind::kTuple ? right.list() : List{right});
  }
  fail("cannot apply {} to {} and {}", symbol, left.description(), right.description());
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(left, right);
  if (symbol == "!=") return !equal(left, right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "not in") return !contains(right, left);
  const std::partial_ordering result = order(left, right);
  if (result == 0) return symbol.ends_with('=');
  return symbol[0] == '<' ? result < 0 : result > 0;
}

bool equal(const Value& left, const Value& right) {
  spend();
  if (left.is_number() && right.is_number()) return order(left, right) == 0;
  if (left.is_string() && right.is_string()) {
    return left.text().size() == right.text().size() && order(left, right) == 0;
  }
  if (left.kind() != right.kind()) return false;
  if (left.is_list()) return std::ranges::equal(left.list(), right.list(), equal);
  if (!left.is_dict()) return left.object() == right.object();
  return left.dict().entries().size() == right.dict().entries().size() &&
         std::ranges::all_of(left.dict().entries(), [&](const auto& entry) {
           const Value* other = right.dict().find(entry.first);
           return other && equal(entry.second, *other);
         });
}

std::partial_ordering order(const Value& left, const Value& right) {
  spend();
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_string() && right.is_string()) {
    spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.bytes() <=> right.bytes();
  }
  if (!are_like_lists(left, right)) {
    fail("cannot order {} and {}", left.description(), right.description());
  }
  const List &a = left.list(), &b = right.list();
  const auto [i, j] = std::mismatch(a.begin(), a.end(), b.begin(), b.end(), equal);
  if (i == a.end() || j == b.end()) return a.size() <=> b.size();
  return order(*i, *j);
}

Value get_attribute(const Value& self, std::string_view name) {
  if (!self.is_defined()) fail("cannot look up '{}' in {}", name, self.description());
  Value attribute = find_attribute(self, name);
  if (attribute.is_defined() || !self.is_dict()) return attribute;
  const Value* entry = self.dict().find_name(name);
  return entry ? *entry : Value();
}

Value get_item(const Value& self, const Value& key) {
  if (!self.is_defined()) fail("cannot index {}", self.description());
  if (const Value* entry = self.is_dict() ? self.dict().find(key) : nullptr) return *entry;
  if (key.is_string()) return find_attribute(self, key.bytes());
  if (!key.is_integer() || !is_indexable(self)) return {};
  const auto size = static_cast<int64_t>(length(self));
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return self.is_list() ? self.list()[index] : get_slice(self, index, index + 1, 1);
}

Value get_slice(const Value& self, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(self)) self.expected("a string or a list to slice");
  if (self.is_list()) {
    const Stride stride = stride_of(std::ssize(self.list()), start, stop, step);
    List items;
    for (int64_t i = 0; i < stride.count; ++i) {
      items.push_back(self.list()[stride.first + i * stride.step]);
    }
    return {std::move(items), self.kind()};
  }
  const std::vector<uint32_t> offsets = character_offsets(self.bytes());
  const Stride stride = stride_of(std::ssize(offsets) - 1, start, stop, step);
  const int64_t run = stride.step == 1 ? stride.count : 1;  // characters copied at a time
  Text text;
  for (int64_t i = 0; i < stride.count; i += run) {
    const int64_t at = stride.first + i * stride.step;
    text.append(self.text(), offsets[at], offsets[at + run]);
  }
  return {std::move(text), self.kind()};
}

Value iterate(const Value& self) {
  if (self.kind() == Kind::kGenerator) return self.consume(SIZE_MAX);
  if (self.is_list()) return self;
  List items;
  if (self.is_dict()) {
    for (const auto& entry : self.dict().entries()) items.push_back(entry.first);
  } else if (self.is_string()) {
    const std::vector<uint32_t> offsets = character_offsets(self.bytes());
    for (size_t i = 1; i < offsets.size(); ++i) {
      items.emplace_back(self.text().slice(offsets[i - 1], offsets[i]));
    }
  } else if (self.is_defined()) {
    self.expected("a list, a dict or a string");
  }
  return items;
}

size_t length(const Value& self) {
  if (self.is_string()) return character_offsets(self.bytes()).size() - 1;
  if (self.is_dict()) return self.dict().entries().size();
  return (self.is_list() ? self : iterate(self)).list().size();
}

}  // namespace llamarada::jinja
