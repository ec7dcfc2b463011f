// What the reader of each format yields, and the steps that turn it into a Checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/families.h"
#include "models/rope.h"
#include "src/base/file.h"
#include "src/formats/checkpoint.h"

namespace llamarada {

// Sizes as a file states them, not yet checked.
struct StatedShape {
  int64_t dim = 0, hidden_dim = 0, n_layers = 0, n_heads = 0, n_kv_heads = 0;
  std::optional<int64_t> head_dim;  // none: dim / n_heads
  int64_t vocab_size = 0, max_context = 0;
};

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

struct ModelFile {
  Checkpoint checkpoint;  // but for the model's weights and its config's ropes
  const Family* family = nullptr;
  std::vector<RopeSettings> ropes;
  NamedTensors tensors;           // by a folder's names, or else by GGUF's; perhaps misaligned
  bool may_tie_head = false;      // the embedding is the head unless there is a tensor for that
  bool may_omit_scaling = false;  // the model may have llama3 scaling that the file cannot record

  Config& config() { return checkpoint.model.config; }
  // Fails with the path, and then `message`.
  [[noreturn]] void refuse(std::string_view message) const;

  // Once the family is known: checks the sizes against the engine's limits, which keep every
  // product of them from overflowing, and starts a config with the family's features.
  void set_shape(const StatedShape& shape);
  int checked_size(std::string_view what, int64_t size, int64_t limit) const;
  int checked_rope_pairs(int64_t width);  // from how many of a head's values turn
  // Of the layers for which `is_windowed(layer)` holds. 0 is no window.
  void set_window(int64_t window, const std::function<bool(int)>& is_windowed);

  void add_tensor(std::string_view name, const Tensor& tensor);
  // Removes a tensor, which must be there with this shape, and returns it aligned.
  Tensor take_tensor(const std::string& name, int64_t rows, int64_t cols);
  std::vector<float> take_vector(const std::string& name, int64_t size);
  void add_end_token(int64_t id);  // unless it is outside the vocabulary, and so never sampled
};

constexpr int kMaxPositions = 1 << 24;  // floats count so far exactly

ModelFile read_bin(std::shared_ptr<const MappedFile> file);
ModelFile read_gguf(const std::filesystem::path& path);
// `chosen` is a safetensors file in the folder that the user named, or empty.
ModelFile read_folder(const std::filesystem::path& folder, const std::filesystem::path& chosen);

// Takes every tensor, and fails on one that is missing, misshapen or left over.
StoredWeights take_weights(ModelFile& file);

}  // namespace llamarada
