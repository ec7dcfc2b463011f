#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace llamarada {

// Cuts text into words by a pre-tokenizer pattern, written as tokenizer.json writes them. Each
// match is a word, and so is each gap between matches and each run of bytes that are not UTF-8.
class Splitter {
 public:
  explicit Splitter(const std::string& pattern);

  // Replaces each word by its parts.
  void split(std::vector<std::string_view>& words) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace llamarada
