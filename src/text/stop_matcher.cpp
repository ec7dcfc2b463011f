#include "src/text/stop_matcher.h"

#include <algorithm>
#include <utility>

#include "src/base/error.h"
#include "src/text/unicode.h"

namespace llamarada {

size_t StopMatcher::Stop::advanced(size_t length, char next) const {
  while (length > 0 && text[length] != next) length = borders[length];
  return text[length] == next ? length + 1 : 0;
}

StopMatcher::StopMatcher(const std::vector<std::string>& stops) {
  for (const std::string& text : stops) {
    if (text.empty()) fail("a stop string is empty; give it some text or leave it out");
    if (valid_utf8_prefix(text) != text.size()) fail("a stop string is not UTF-8; convert it");
    Stop stop{.text = text, .borders = std::vector<size_t>(text.size())};
    for (size_t length = 2; length < text.size(); ++length) {
      stop.borders[length] = stop.advanced(stop.borders[length - 1], text[length - 1]);
    }
    stops_.push_back(std::move(stop));
  }
}

std::string StopMatcher::push(std::string_view text) {
  if (stopped_) return {};
  for (const char byte : text) {
    held_ += byte;
    size_t completed = 0;  // the longest stop string that ends here
    for (Stop& stop : stops_) {
      stop.matched = stop.advanced(stop.matched, byte);
      if (stop.matched == stop.text.size()) completed = std::max(completed, stop.matched);
    }
    if (completed > 0) {
      stopped_ = true;
      held_.resize(held_.size() - completed);
      return flush();
    }
  }
  size_t tail = 0;
  for (const Stop& stop : stops_) tail = std::max(tail, stop.matched);
  std::string safe = held_.substr(n_shown_, held_.size() - tail - n_shown_);
  n_shown_ += safe.size();
  if (n_shown_ >= tail) held_.erase(0, std::exchange(n_shown_, 0));
  return safe;
}

std::string StopMatcher::flush() {
  for (Stop& stop : stops_) stop.matched = 0;
  return std::exchange(held_, {}).substr(std::exchange(n_shown_, 0));
}

}  // namespace llamarada
