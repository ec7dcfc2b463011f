// The checkpoints of llama2.c and llama3.c: a header of sizes, then tensors in a fixed order.
#include <cstdlib>
#include <utility>

#include "src/base/error.h"
#include "src/formats/model_file.h"
#include "src/formats/model_folder.h"
#include "src/formats/reading.h"

namespace llamarada {
namespace {

struct Sizes {
  int32_t dim, hidden_dim, n_layers, n_heads, n_kv_heads;
  int32_t vocab_size;  // in version 0, negative when the head is not tied
  int32_t max_context;
};

// Version 0 starts with its sizes. Later ones start with the magic and the version.
constexpr uint32_t kMagic = 0x616b3432;
constexpr size_t kVersionAt = 4, kSizesAt = 8, kTiedAt = 36, kGroupSizeAt = 37, kHeaderBytes = 256;
constexpr int kLlama3Vocabulary = 128256;

struct Header {
  int version = 0;
  Sizes sizes{};
  bool tied = false;
  int group_size = 0;  // of version 2's int8 matrices
};

Header read_header(const MappedFile& file) {
  const std::span<const std::byte> bytes = file.bytes();
  require_size(file, sizeof(Sizes));
  if (value_at<uint32_t>(bytes, 0) != kMagic) {
    const auto sizes = value_at<Sizes>(bytes, 0);
    return {.sizes = sizes, .tied = sizes.vocab_size > 0};
  }
  require_size(file, kHeaderBytes);
  const auto version = value_at<int32_t>(bytes, kVersionAt);
  if (version != 1 && version != 2) {
    fail("{} is a llama2.c checkpoint of version {}; export it as version 0, 1 or 2",
         file.path().string(), version);
  }
  return {.version = version,
          .sizes = value_at<Sizes>(bytes, kSizesAt),
          .tied = value_at<uint8_t>(bytes, kTiedAt) != 0,
          .group_size = version == 2 ? value_at<int32_t>(bytes, kGroupSizeAt) : 0};
}

struct Placed {
  std::string name;  // as in GGUF
  Tensor tensor;
  int64_t offset;
};

struct Layout {
  std::vector<Placed> tensors;
  int64_t bytes;
};

Layout lay_out(const Header& header, const Config& c) {
  Layout layout{{}, static_cast<int64_t>(header.version == 0 ? sizeof(Sizes) : kHeaderBytes)};
  const Tensor norm{.rows = 1, .cols = c.dim};
  const auto matrix = [&](int rows, int cols) {
    return Tensor{.type = header.version == 2 ? WeightType::kInt8 : WeightType::kF32,
                  .rows = rows,
                  .cols = cols,
                  .group_size = header.group_size};
  };
  const auto once = [&](std::string_view name, const Tensor& tensor) {
    layout.tensors.push_back({formatted("{}.weight", name), tensor, layout.bytes});
    layout.bytes += tensor.bytes();
  };
  const auto per_layer = [&](std::string_view name, const Tensor& tensor) {
    for (int l = 0; l < c.n_layers(); ++l) once(formatted("blk.{}.{}", l, name), tensor);
  };

  const bool norms_first = header.version > 0;
  if (norms_first) {
    per_layer("attn_norm", norm);
    per_layer("ffn_norm", norm);
    once("output_norm", norm);
  }
  once("token_embd", matrix(c.vocab_size, c.dim));
  if (!norms_first) per_layer("attn_norm", norm);
  per_layer("attn_q", matrix(c.dim, c.dim));
  per_layer("attn_k", matrix(c.kv_dim(), c.dim));
  per_layer("attn_v", matrix(c.kv_dim(), c.dim));
  per_layer("attn_output", matrix(c.dim, c.dim));
  if (!norms_first) per_layer("ffn_norm", norm);
  per_layer("ffn_gate", matrix(c.hidden_dim, c.dim));
  per_layer("ffn_down", matrix(c.dim, c.hidden_dim));
  per_layer("ffn_up", matrix(c.hidden_dim, c.dim));
  if (!norms_first) {
    once("output_norm", norm);
    // Sine and cosine tables, unused: they are made for a theta of 10000 whatever the model's is.
    layout.bytes += matrix(c.max_context, c.head_dim).bytes();
  }
  if (!header.tied) once("output", matrix(c.vocab_size, c.dim));
  return layout;
}

void add_tensors(const MappedFile& file, const Header& header, ModelFile& model) {
  if (header.version == 2 && (header.group_size < 1 || header.sizes.dim % header.group_size != 0)) {
    model.refuse(formatted("groups of {} do not divide the width, {}; export the model again",
                           header.group_size, header.sizes.dim));
  }
  Layout layout = lay_out(header, model.config());
  require_exact_size(file, layout.bytes);
  for (auto& [name, tensor, offset] : layout.tensors) {
    tensor.data = file.bytes().data() + offset;
    if (tensor.type == WeightType::kInt8) {
      tensor.scales = reinterpret_cast<const float*>(tensor.row(tensor.rows));
    }
    model.add_tensor(name, tensor);
  }
}

}  // namespace

ModelFile read_bin(std::shared_ptr<const MappedFile> file) {
  const Header header = read_header(*file);
  const Sizes& sizes = header.sizes;
  ModelFile model;
  model.checkpoint.format = CheckpointFormat::kBin;
  model.checkpoint.path = file->path();
  model.family = &families().front();
  model.may_tie_head = header.tied;
  model.set_shape({.dim = sizes.dim,
                   .hidden_dim = sizes.hidden_dim,
                   .n_layers = sizes.n_layers,
                   .n_heads = sizes.n_heads,
                   .n_kv_heads = sizes.n_kv_heads,
                   .head_dim = std::nullopt,
                   .vocab_size = std::abs(int64_t{sizes.vocab_size}),
                   .max_context = sizes.max_context});
  add_tensors(*file, header, model);

  const Config& config = model.config();
  RopeSettings& rope = model.ropes.emplace_back();
  rope.n_pairs = config.head_dim / 2;
  if (config.vocab_size == kLlama3Vocabulary) {
    rope.theta = 5e5;
    model.may_omit_scaling = true;
    for (const int id : {128001, 128008, 128009}) model.add_end_token(id);
  } else {
    // Story models end a text by starting the next, with BOS.
    for (const int id : {1, 2}) model.add_end_token(id);
  }

  // llama2.c names a custom vocabulary by its size, and looks in the working folder by default.
  std::filesystem::path& tokenizer = model.checkpoint.tokenizer;
  tokenizer = first_file_in(file->path().parent_path(),
                            {formatted("tok{}.bin", config.vocab_size), "tokenizer.bin",
                             "tokenizer.json", "tokenizer.model"});
  if (tokenizer.empty() && std::filesystem::exists("tokenizer.bin")) tokenizer = "tokenizer.bin";
  model.checkpoint.memory.push_back(std::move(file));
  return model;
}

}  // namespace llamarada
