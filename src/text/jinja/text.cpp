#include "src/text/jinja/text.h"

#include <algorithm>

#include "src/base/error.h"
#include "src/text/jinja/limits.h"

namespace llamarada::jinja {
namespace {

Trust trust_after(size_t n_flips) { return n_flips % 2 ? Trust::kUntrusted : Trust::kTrusted; }

}  // namespace

size_t Text::flips_up_to(size_t offset) const {
  return std::upper_bound(flips_.begin(), flips_.end(), offset) - flips_.begin();
}

Trust Text::trust_at(size_t offset) const { return trust_after(flips_up_to(offset)); }

std::vector<Text::Run> Text::runs() const {
  std::vector<Run> runs;
  for (size_t i = 0, begin = 0; i <= flips_.size(); ++i) {
    const size_t end = i < flips_.size() ? flips_[i] : size();
    if (end > begin) runs.push_back({bytes().substr(begin, end - begin), trust_after(i)});
    begin = end;
  }
  return runs;
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

Text& Text::append(std::string_view bytes, Trust trust) {
  if (size() + bytes.size() > kMaxTextBytes) {
    fail("a text in the chat passes {} MiB, so shorten it", kMaxTextBytes >> 20);
  }
  spend_bytes(bytes.size());
  if (!bytes.empty() && trust != trust_after(flips_.size())) flips_.push_back(size());
  bytes_ += bytes;
  return *this;
}

Text& Text::append(const Text& other, size_t begin, size_t end) {
  for (size_t i = other.flips_up_to(begin); begin < end; ++i) {
    const size_t stop = i < other.flips_.size() ? std::min(end, other.flips_[i]) : end;
    append(other.bytes().substr(begin, stop - begin), trust_after(i));
    begin = stop;
  }
  return *this;
}

}  // namespace llamarada::jinja
