#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace llamarada {

// Ends streamed text before the first stop string to be completed, wherever the chunks are cut.
class StopMatcher {
 public:
  explicit StopMatcher(const std::vector<std::string>& stops);  // fails on an empty or invalid one

  // The text that is safe to show: a tail that may begin a stop string is held back. Whole UTF-8 in
  // gives whole UTF-8 out.
  std::string push(std::string_view text);
  bool stopped() const { return stopped_; }
  std::string flush();  // at the end: the tail that was held back

 private:
  // Knuth-Morris-Pratt, so that time does not grow with the length of a stop string.
  struct Stop {
    std::string text;
    std::vector<size_t> borders;  // [n]: the longest proper prefix of text[0, n) that also ends it
    size_t matched = 0;           // bytes of `text` that the stream ends with

    size_t advanced(size_t length, char next) const;
  };

  std::vector<Stop> stops_;
  std::string held_;
  size_t n_shown_ = 0;  // bytes of held_, dropped only when that moves no more than it frees
  bool stopped_ = false;
};

}  // namespace llamarada
