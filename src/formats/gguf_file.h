// The GGUF container: typed metadata and tensors, as views of one mapped file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/tensor.h"
#include "src/base/file.h"

namespace llamarada {

bool is_gguf(std::span<const std::byte> file);

// Every view that it returns lives as long as it does.
class GgufFile {
 public:
  // Checks that the header lies within the file, and reads nothing after it.
  explicit GgufFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return file_.path(); }
  std::vector<std::string_view> keys() const;  // sorted
  bool has(std::string_view key) const { return values_.contains(key); }
  bool is_set(std::string_view key) const;  // present, and neither zero nor false

  // Nothing for a key that is absent; an Error for a value of another kind.
  std::optional<int64_t> integer(std::string_view key) const;  // of any width
  std::optional<double> number(std::string_view key) const;    // a float or an integer
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string_view> text(std::string_view key) const;

  // Arrays. An absent key gives an empty one, and a single value gives one element.
  std::vector<int64_t> integers(std::string_view key) const;  // flags too, as 0 and 1
  std::vector<float> numbers(std::string_view key) const;
  std::vector<std::string_view> texts(std::string_view key) const;

  // By name; a vector has one row. An Error for a tensor that the engine cannot run or that lies
  // outside the file, so that the metadata of such a file can still be read.
  std::map<std::string_view, Tensor> tensors() const;

 private:
  struct Value {
    uint32_t type = 0;  // of each element
    uint64_t count = 1;
    size_t offset = 0;
  };
  struct TensorEntry {
    std::string_view name;
    std::vector<uint64_t> shape;  // outermost first
    uint32_t type = 0;
    uint64_t offset = 0;  // from data_start_
  };

  template <class Element>
  std::vector<Element> elements(std::string_view key) const;
  template <class Element>
  std::optional<Element> single(std::string_view key) const;

  MappedFile file_;
  std::map<std::string_view, Value> values_;
  std::vector<TensorEntry> tensors_;
  uint64_t data_start_ = 0;
};

}  // namespace llamarada
