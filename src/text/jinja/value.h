// The values that a template computes with: Python's, and immutable but for namespaces and
// generators.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "src/text/jinja/text.h"

namespace llamarada::jinja {

class Value;
class Dict;
class Object;
struct Arguments;
using List = std::vector<Value>;

// Cheap to copy. An accessor throws Error if the value is of another kind.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kMarkup,  // a string that went through `safe`: what is added to it gets escaped as HTML
    kList,
    kTuple,
    kGenerator,  // what `map` and `select` give: true even when empty, and emptied by reading
    kDict,
    kObject,
  };

  Value() = default;
  template <std::integral T>
  Value(T number)
      : kind_(std::same_as<T, bool> ? Kind::kBool : Kind::kInteger),
        integer_(static_cast<int64_t>(number)) {}
  Value(double number) : kind_(Kind::kFloat), float_(number) {}
  Value(Text text, Kind kind = Kind::kString);
  Value(List items, Kind kind = Kind::kList);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object);
  static Value none();
  static Value undefined(const char* name);  // `name` is for errors, and must outlive the value

  Kind kind() const { return kind_; }
  bool is_defined() const { return kind_ != Kind::kUndefined; }
  bool is_given() const { return kind_ > Kind::kNone; }
  bool is_integer() const { return kind_ == Kind::kBool || kind_ == Kind::kInteger; }
  bool is_number() const { return is_integer() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString || kind_ == Kind::kMarkup; }
  bool is_list() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool is_true() const;

  int64_t integer() const;
  double number() const;
  const Text& text() const;
  std::string_view bytes() const { return text().bytes(); }
  const List& list() const;
  const Dict& dict() const;
  Object* object() const;  // or null

  List consume(size_t count) const;  // removes up to that many from the front of a generator

  // For optional arguments, which may be undefined or none.
  int64_t integer_or(int64_t otherwise) const { return is_given() ? integer() : otherwise; }
  std::optional<std::string_view> optional_bytes() const;

  int depth() const { return depth_; }  // of the containers inside one another
  std::string description() const;      // "a string", "the undefined 'tools'"
  [[noreturn]] void expected(std::string_view what) const;

 private:
  Kind kind_ = Kind::kUndefined;
  int depth_ = 0;
  union {
    int64_t integer_;
    double float_;
    const char* name_ = nullptr;
  };
  std::shared_ptr<void> data_;
};

// Keeps its keys, which are strings, numbers or none, in the order of insertion.
class Dict {
 public:
  using Entries = std::vector<std::pair<Value, Value>>;

  const Entries& entries() const { return entries_; }
  const Value* find(const Value& key) const;
  const Value* find_name(std::string_view name) const;
  void set(const Value& key, Value value);
  void set_name(std::string_view name, Value value) { set(Text(name), std::move(value)); }

 private:
  const Value* find_encoded(const std::string& key) const;

  Entries entries_;
  std::unordered_map<std::string, size_t> index_;
};

// A function, a macro, a namespace or a loop's state. Objects are equal only to themselves.
class Object {
 public:
  virtual ~Object() = default;
  virtual const char* description() const = 0;
  virtual int depth() const { return 0; }
  virtual Value attribute(std::string_view /*name*/) const { return {}; }
  virtual Value call(const Arguments& arguments) const;
  virtual std::string printed() const;
};

}  // namespace llamarada::jinja
