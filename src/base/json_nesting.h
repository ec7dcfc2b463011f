// Following the structure of JSON a byte at a time, without parsing it.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

namespace llamarada {

class JsonNesting {
 public:
  // False for a byte inside a string, or one of its quotes.
  bool step(char c) {
    if (std::exchange(is_escaped_, false)) return false;
    is_escaped_ = in_string_ && c == '\\';
    if (c == '"') in_string_ = !in_string_;
    if (in_string_ || c == '"') return false;
    depth_ += (c == '[' || c == '{') - (c == ']' || c == '}');
    return true;
  }

  int depth() const { return depth_; }  // arrays and objects that are open

 private:
  int depth_ = 0;
  bool in_string_ = false, is_escaped_ = false;
};

// Checked before parsing: the library's callback for this costs quadratic time on a wide object.
inline bool json_is_within(std::string_view text, int max_depth, int max_members) {
  JsonNesting nesting;
  std::vector<int> n_members(max_depth + 1);  // of what is open at each depth
  for (const char c : text) {
    if (!nesting.step(c)) continue;
    if (nesting.depth() > max_depth) return false;
    int& n = n_members[std::max(nesting.depth(), 0)];
    if (c == '{') n = 0;
    if (c == ':' && ++n > max_members) return false;
  }
  return true;
}

}  // namespace llamarada
