#include "tests/formats/model_files.h"

#include <fstream>

#include "src/base/error.h"
#include "tests/support/data.h"

namespace llamarada::test {
namespace {
namespace fs = std::filesystem;

constexpr uint32_t kInt32 = 5, kFloat32 = 6, kString = 8, kArray = 9;

std::string gguf_text(std::string_view text) { return bytes_of(text.size()) + std::string(text); }

}  // namespace

fs::path new_folder() {
  static int count = 0;
  fs::path folder = scratch_folder() / formatted("modèle {}", ++count);
  fs::create_directory(folder);
  return folder;
}

fs::path write_file(const fs::path& path, std::string_view bytes) {
  fs::remove(path);  // truncating would wait for the disk
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string refusal(const fs::path& path, const CheckpointOptions& options) {
  try {
    load_checkpoint(path, options);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), Mentions(scratch_folder().string(), "; "));
    EXPECT_THAT(error.what(), testing::Not(testing::HasSubstr("\n")));
    return error.what();
  }
  return "loaded";
}

std::string tiny_bin(int vocab_size, int dim) {
  const size_t floats = (vocab_size + 7 * dim + 3 + 8) * size_t{1} * dim;
  return bytes_of(dim, dim, 1, 1, 1, vocab_size, 8) + std::string(floats * 4, '\0');
}

std::string later_header(int version, int dim, int group_size) {
  std::string header = "24ka" + bytes_of(version, dim, 3, 1, 1, 1, 5, 8, true, group_size);
  header.resize(256);
  return header;
}

uint64_t TensorPlan::bytes() const {
  uint64_t count = dtype == "F32" ? 4 : 2;
  for (const uint64_t side : shape) count *= side;
  return count;
}

GgufPlan::GgufPlan(const Sizes& s, const std::string& architecture) {
  set("general.architecture", architecture);
  const std::map<std::string, uint64_t> sizes = {
      {"embedding_length", s.dim},         {"feed_forward_length", s.hidden_dim},
      {"block_count", s.n_layers},         {"context_length", 128},
      {"attention.head_count", s.n_heads}, {"attention.head_count_kv", s.n_kv_heads},
      {"attention.key_length", s.head_dim}};
  for (const auto& [key, size] : sizes) set(architecture + "." + key, static_cast<int>(size));
  set(architecture + ".attention.layer_norm_rms_epsilon", 1e-5);

  tensors["token_embd.weight"] = {{s.vocab_size, s.dim}};
  tensors["output_norm.weight"] = {{s.dim}};
  add_norms(s, "attn_norm", s.dim);
  add_norms(s, "ffn_norm", s.dim);
  for (uint64_t l = 0; l < s.n_layers; ++l) {
    const auto add = [&](std::string_view name, uint64_t rows, uint64_t cols) {
      tensors[formatted("blk.{}.{}.weight", l, name)] = {{rows, cols}};
    };
    add("attn_q", s.n_heads * s.head_dim, s.dim);
    for (const char* name : {"attn_k", "attn_v"}) add(name, s.n_kv_heads * s.head_dim, s.dim);
    add("attn_output", s.dim, s.n_heads * s.head_dim);
    for (const char* name : {"ffn_gate", "ffn_up"}) add(name, s.hidden_dim, s.dim);
    add("ffn_down", s.dim, s.hidden_dim);
  }
}

void GgufPlan::set(const std::string& key, int value) { values[key] = bytes_of(kInt32, value); }

void GgufPlan::set(const std::string& key, double value) {
  values[key] = bytes_of(kFloat32, static_cast<float>(value));
}

void GgufPlan::set(const std::string& key, std::string_view value) {
  values[key] = bytes_of(kString) + gguf_text(value);
}

void GgufPlan::set_texts(const std::string& key, const std::vector<std::string_view>& texts) {
  values[key] = bytes_of(kArray, kString, texts.size());
  for (const std::string_view text : texts) values[key] += gguf_text(text);
}

void GgufPlan::set_integers(const std::string& key, const std::vector<int32_t>& integers) {
  values[key] = bytes_of(kArray, kInt32, integers.size());
  for (const int32_t integer : integers) values[key] += bytes_of(integer);
}

void GgufPlan::add_norms(const Sizes& sizes, std::string_view name, uint64_t size) {
  for (uint64_t l = 0; l < sizes.n_layers; ++l) {
    tensors[formatted("blk.{}.{}.weight", l, name)] = {{size}};
  }
}

std::string GgufPlan::bytes() const {
  std::string file = "GGUF" + bytes_of(3, tensors.size(), values.size());
  for (const auto& [key, value] : values) file += gguf_text(key) + value;
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    offset = round_up<uint64_t>(offset, 32);
    file += gguf_text(name) + bytes_of(static_cast<uint32_t>(tensor.shape.size()));
    for (size_t i = tensor.shape.size(); i > 0; --i) file += bytes_of(tensor.shape[i - 1]);
    file += bytes_of(tensor.type, offset + tensor.moved_by);
    offset += tensor.bytes();
  }
  file.resize(round_up<size_t>(file.size(), 32) + offset);
  return file;
}

FolderPlan::FolderPlan(const Sizes& s, int features)
    : config{{"model_type", "\"llama\""},
             {"hidden_size", std::to_string(s.dim)},
             {"intermediate_size", std::to_string(s.hidden_dim)},
             {"num_hidden_layers", std::to_string(s.n_layers)},
             {"num_attention_heads", std::to_string(s.n_heads)},
             {"num_key_value_heads", std::to_string(s.n_kv_heads)},
             {"head_dim", std::to_string(s.head_dim)},
             {"vocab_size", std::to_string(s.vocab_size)}} {
  std::string prefix;
  const auto add = [&](std::string_view name, const std::vector<uint64_t>& shape) {
    tensors[formatted("{}{}.weight", prefix, name)] = {shape, "BF16"};
  };
  add("model.embed_tokens", {s.vocab_size, s.dim});
  add("model.norm", {s.dim});
  if (features & kOwnHead) add("lm_head", {s.vocab_size, s.dim});

  const uint64_t q_dim = s.n_heads * s.head_dim, kv_dim = s.n_kv_heads * s.head_dim;
  for (uint64_t l = 0; l < s.n_layers; ++l) {
    prefix = formatted("model.layers.{}.", l);
    for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(name, {s.dim});
    add("self_attn.o_proj", {s.dim, q_dim});
    add("mlp.down_proj", {s.dim, s.hidden_dim});
    if (features & kFused) {
      add("self_attn.qkv_proj", {q_dim + 2 * kv_dim, s.dim});
      add("mlp.gate_up_proj", {2 * s.hidden_dim, s.dim});
      continue;
    }
    for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add(name, {s.hidden_dim, s.dim});
    for (const char part : {'q', 'k', 'v'}) {
      const uint64_t rows = part == 'q' ? q_dim : kv_dim;
      const std::string name = formatted("self_attn.{}_", part);
      add(name + "proj", {rows, s.dim});
      if (features & kBias) tensors[prefix + name + "proj.bias"] = {{rows}};
      if (features & kQkNorm && part != 'v') add(name + "norm", {s.head_dim});
    }
    if (features & kPostNorms) {
      add("pre_feedforward_layernorm", {s.dim});
      add("post_feedforward_layernorm", {s.dim});
    }
  }
}

std::string FolderPlan::config_json() const {
  std::string json;
  for (const auto& [key, value] : config) json += formatted(",\r\n  \"{}\": {}", key, value);
  return "{" + json.substr(1) + "\r\n}";
}

fs::path FolderPlan::write_tensors(const fs::path& file) const {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    std::string shape;
    for (const uint64_t side : tensor.shape) shape += formatted(",{}", side);
    const int64_t begin = offset + tensor.moved_by;
    header += formatted(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name,
                        tensor.dtype, shape.substr(1), begin, begin + tensor.bytes());
    offset += static_cast<int64_t>(tensor.bytes());
  }
  header += '}';
  header.resize(round_up<size_t>(header.size(), 8) + header_padding, ' ');
  write_file(file, bytes_of(header.size()) + header);
  fs::resize_file(file, fs::file_size(file) + offset);
  return file;
}

fs::path FolderPlan::write() const {
  fs::path folder = new_folder();
  write_file(folder / "config.json", config_json());
  write_tensors(folder / "model.safetensors");
  return folder;
}

}  // namespace llamarada::test
