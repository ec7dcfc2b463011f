// Small model files, written byte by byte so that a test can make any part of one wrong.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "src/formats/checkpoint.h"

namespace llamarada::test {

std::filesystem::path new_folder();
std::filesystem::path write_file(const std::filesystem::path& path, std::string_view bytes);

// The message with which `path` is refused, checked to be one line that ends in a remedy; or
// "loaded".
std::string refusal(const std::filesystem::path& path, const CheckpointOptions& options = {});

template <class... Words>
auto Mentions(const Words&... words) {
  return testing::AllOf(testing::HasSubstr(words)...);
}

template <class... Values>
std::string bytes_of(const Values&... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof(values)) + ...);
}

// Version 0, with one layer of one head, all widths `dim`, a tied head and a context of 8.
std::string tiny_bin(int vocab_size = 10, int dim = 4);
// Of a .bin with a feed-forward width of 3, one layer of one head, 5 tokens and a tied head.
std::string later_header(int version, int dim, int group_size);

struct Sizes {
  uint64_t dim = 64, hidden_dim = 96, n_layers = 2, n_heads = 4, n_kv_heads = 2, head_dim = 16;
  uint64_t vocab_size = 40;
};

// All zeros.
struct TensorPlan {
  std::vector<uint64_t> shape;  // outermost first
  std::string dtype = "F32";    // in safetensors
  uint32_t type = 0;            // in GGUF
  int64_t moved_by = 0;         // bytes from its proper place

  uint64_t bytes() const;
};

// Starts as a whole llama with no vocabulary and a tied head.
struct GgufPlan {
  std::map<std::string, std::string> values;  // encoded, with their types
  std::map<std::string, TensorPlan> tensors;

  explicit GgufPlan(const Sizes& sizes = {}, const std::string& architecture = "llama");
  void set(const std::string& key, int value);
  void set(const std::string& key, double value);
  void set(const std::string& key, std::string_view value);
  void set_texts(const std::string& key, const std::vector<std::string_view>& texts);
  void set_integers(const std::string& key, const std::vector<int32_t>& integers);
  void add_norms(const Sizes& sizes, std::string_view name, uint64_t size);  // one to each layer

  std::string bytes() const;
  std::filesystem::path write() const { return write_file(new_folder() / "model.gguf", bytes()); }
};

enum Feature : uint8_t { kOwnHead = 1, kBias = 2, kQkNorm = 4, kPostNorms = 8, kFused = 16 };

// Starts as a whole llama with these features' tensors.
struct FolderPlan {
  std::map<std::string, std::string> config;  // values are JSON
  std::map<std::string, TensorPlan> tensors;
  int header_padding = 0;  // bytes past a multiple of 8

  explicit FolderPlan(const Sizes& sizes = {}, int features = kOwnHead);

  std::string config_json() const;
  std::filesystem::path write_tensors(const std::filesystem::path& file) const;  // takes no disk
  std::filesystem::path write() const;
};

}  // namespace llamarada::test
