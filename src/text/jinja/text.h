// A string that remembers, byte by byte, who wrote it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace llamarada::jinja {

// Trusted bytes are the template's own, and may spell control tokens. Those of messages may not.
enum class Trust : bool { kUntrusted, kTrusted };

class Text {
 public:
  struct Run {
    std::string_view bytes;
    Trust trust;
  };

  Text() = default;
  explicit Text(std::string_view bytes, Trust trust = Trust::kTrusted) { append(bytes, trust); }

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  Trust trust_at(size_t offset) const;
  std::vector<Run> runs() const;  // not empty, and alternating in trust
  Text slice(size_t begin, size_t end) const;

  Text& append(std::string_view bytes, Trust trust = Trust::kTrusted);
  Text& append(const Text& other) { return append(other, 0, other.size()); }
  Text& append(const Text& other, size_t begin, size_t end);

 private:
  size_t flips_up_to(size_t offset) const;

  std::string bytes_;
  std::vector<size_t> flips_;  // ascending offsets at which trust changes; it starts out trusted
};

}  // namespace llamarada::jinja
