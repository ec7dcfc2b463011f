#include "src/text/jinja/objects.h"

#include "src/base/error.h"
#include "src/text/jinja/builtins.h"
#include "src/text/jinja/limits.h"

namespace llamarada::jinja {
namespace {

class Loop : public Object {
 public:
  Loop(Value items, size_t index) : items_(std::move(items)), index_(index) {}
  const char* description() const override { return "a loop"; }
  int depth() const override { return items_.depth(); }

  Value attribute(std::string_view name) const override {
    const List& items = items_.list();
    const size_t remaining = items.size() - index_ - 1;
    if (name == "index0") return index_;
    if (name == "index") return index_ + 1;
    if (name == "first") return index_ == 0;
    if (name == "last") return remaining == 0;
    if (name == "length") return items.size();
    if (name == "revindex0") return remaining;
    if (name == "revindex") return remaining + 1;
    if (name == "previtem" && index_ > 0) return items[index_ - 1];
    if (name == "nextitem" && remaining > 0) return items[index_ + 1];
    if (name == "depth0") return 0;
    if (name == "depth") return 1;
    if (name == "cycle") return make_function(std::bind_front(cycle, index_));
    return {};
  }

 private:
  static Value cycle(size_t index, const Arguments& arguments) {
    if (arguments.positional.empty()) fail("loop.cycle needs values");
    return arguments.positional[index % arguments.positional.size()];
  }

  Value items_;
  size_t index_;
};

}  // namespace

Value make_loop(const Value& items, size_t index) { return {std::make_shared<Loop>(items, index)}; }

struct Namespaces::Namespace : Object {
  const char* description() const override { return "a namespace"; }
  Value attribute(std::string_view name) const override {
    const Value* found = members.find_name(name);
    return found ? *found : Value();
  }

  Dict members;
};

Namespaces::~Namespaces() {
  for (const auto& space : all_) space->members = {};
}

Value Namespaces::make(const Arguments& arguments) {
  spend(4);
  all_.push_back(std::make_shared<Namespace>());
  all_.back()->members = dict_from(arguments);
  return {all_.back()};
}

void Namespaces::set(const Value& space, std::string_view name, const Value& value) {
  auto* found = dynamic_cast<Namespace*>(space.object());
  if (!found) space.expected("a namespace to assign to");
  found->members.set_name(name, value);
}

}  // namespace llamarada::jinja
