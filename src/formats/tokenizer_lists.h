// model.vocab and model.merges are nearly all of a tokenizer.json. They are read into flat lists,
// as a tree of half a million strings is slow to build.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace llamarada {

class StringList {
 public:
  void push_back(std::string_view text) { ends_.push_back(bytes_.append(text).size()); }
  size_t size() const { return ends_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return std::string_view(bytes_).substr(ends_[index], ends_[index + 1] - ends_[index]);
  }

 private:
  std::string bytes_;
  std::vector<size_t> ends_ = {0};
};

struct TokenizerLists {
  StringList spellings;
  std::vector<uint64_t> ids;  // of the spellings
  StringList merges;          // left, right, left, right, ...
  std::string rest;           // the document, with both lists left empty
};

TokenizerLists extract_lists(std::string_view tokenizer_json);

}  // namespace llamarada
