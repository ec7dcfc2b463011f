#include "src/formats/model_file.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/convert.h"
#include "src/base/error.h"
#include "src/formats/reading.h"

namespace llamarada {
namespace {

constexpr int kMaxLayers = 1024, kMaxHeads = 1024, kMaxHeadDim = 1024;
constexpr int kMaxWidth = 1 << 20, kMaxVocabulary = 1 << 24;

// `data`, or a copy that `checkpoint` owns. Early safetensors files did not pad their headers.
template <class Element>
const Element* aligned(const Element* data, size_t bytes, size_t alignment,
                       Checkpoint& checkpoint) {
  if (reinterpret_cast<uintptr_t>(data) % alignment == 0) return data;
  const auto* first = reinterpret_cast<const std::byte*>(data);
  const auto copy = std::make_shared<std::vector<std::byte>>(first, first + bytes);
  checkpoint.memory.push_back(copy);
  constexpr std::string_view kNote = "the file's tensors are misaligned, so they were copied";
  if (std::ranges::count(checkpoint.notes, kNote) == 0) checkpoint.notes.emplace_back(kNote);
  return reinterpret_cast<const Element*>(copy->data());
}

}  // namespace

void ModelFile::refuse(std::string_view message) const {
  fail("{}: {}", checkpoint.path.string(), message);
}

int ModelFile::checked_size(std::string_view what, int64_t size, int64_t limit) const {
  if (size < 1 || size > limit) {
    refuse(
        formatted("the {} is {}, and must be 1 to {}; check that this is a model file, and whole",
                  what, size, limit));
  }
  return static_cast<int>(size);
}

int ModelFile::checked_rope_pairs(int64_t width) {
  if (checked_size("RoPE width", width, config().head_dim) % 2 != 0) {
    refuse(formatted("the RoPE width is {}, and must be even; use another model", width));
  }
  return static_cast<int>(width / 2);
}

void ModelFile::set_shape(const StatedShape& shape) {
  Config& c = config();
  c.dim = checked_size("model's width", shape.dim, kMaxWidth);
  c.hidden_dim = checked_size("feed-forward width", shape.hidden_dim, kMaxWidth);
  c.layers.resize(checked_size("number of layers", shape.n_layers, kMaxLayers));
  c.n_heads = checked_size("number of heads", shape.n_heads, kMaxHeads);
  c.n_kv_heads = checked_size("number of KV heads", shape.n_kv_heads, kMaxHeads);
  c.vocab_size = checked_size("vocabulary size", shape.vocab_size, kMaxVocabulary);
  c.max_context = checked_size("context length", shape.max_context, kMaxPositions);
  if (c.n_heads % c.n_kv_heads != 0 || (!shape.head_dim && c.dim % c.n_heads != 0)) {
    refuse(
        formatted("a width of {}, {} heads and {} KV heads do not divide evenly; download it again",
                  c.dim, c.n_heads, c.n_kv_heads));
  }
  c.head_dim = checked_size("head size", shape.head_dim.value_or(c.dim / c.n_heads), kMaxHeadDim);
  if (c.head_dim % 2 != 0) {
    refuse(formatted("the head size is {}, and RoPE needs an even one; use another model",
                     c.head_dim));
  }

  c.attention_scale = static_cast<float>(1 / std::sqrt(c.head_dim));
  c.activation = family->activation;
  if (family->scaled_embedding) c.embedding_scale = static_cast<float>(std::sqrt(c.dim));
  checkpoint.family = family->name;
}

void ModelFile::set_window(int64_t window, const std::function<bool(int)>& is_windowed) {
  if (window == 0) return;
  const int size = checked_size("sliding window", window, INT32_MAX);
  const int rope = family->windowed == WindowedLayers::kInterleaved ? 1 : 0;
  for (int l = 0; l < config().n_layers(); ++l) {
    if (is_windowed(l)) config().layers[l] = {.window = size, .rope = rope};
  }
}

void ModelFile::add_tensor(std::string_view name, const Tensor& tensor) {
  if (!tensors.emplace(name, tensor).second) {
    refuse(formatted("tensor {} is in two files; download the model again", in_quotes(name)));
  }
}

Tensor ModelFile::take_tensor(const std::string& name, int64_t rows, int64_t cols) {
  const auto node = tensors.extract(name);
  if (node.empty()) {
    refuse(formatted("tensor {} is missing; download the whole model again", in_quotes(name)));
  }
  Tensor tensor = node.mapped();
  if (tensor.rows != rows || tensor.cols != cols) {
    refuse(
        formatted("tensor {} is [{}, {}], and the settings need [{}, {}]; download the model again",
                  in_quotes(name), tensor.rows, tensor.cols, rows, cols));
  }
  const size_t alignment = visit_stored(
      tensor.type, []<class Stored>(std::type_identity<Stored>) { return alignof(Stored); });
  const int64_t data_bytes = rows * row_bytes(tensor.type, cols);
  tensor.data = aligned(tensor.data, data_bytes, alignment, checkpoint);
  tensor.scales = aligned(tensor.scales, tensor.bytes() - data_bytes, alignof(float), checkpoint);
  return tensor;
}

std::vector<float> ModelFile::take_vector(const std::string& name, int64_t size) {
  const Tensor tensor = take_tensor(name, 1, size);
  std::vector<float> values(size);
  cpu::decode_row(tensor, 0, values.data());
  return values;
}

void ModelFile::add_end_token(int64_t id) {
  std::vector<Token>& ends = checkpoint.end_tokens;
  if (id < 0 || id >= config().vocab_size) return;
  const auto place = std::ranges::lower_bound(ends, id);
  if (place == ends.end() || *place != id) ends.insert(place, static_cast<Token>(id));
}

}  // namespace llamarada
