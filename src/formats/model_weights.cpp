// From a file's named tensors to the parts of a model.
#include <algorithm>
#include <initializer_list>
#include <utility>

#include "src/base/format.h"
#include "src/formats/model_file.h"
#include "src/formats/reading.h"

namespace llamarada {
namespace {

// A tensor's name, less ".weight" or ".bias". Those of a layer follow kLayers and its number.
struct Name {
  std::string_view folder, gguf;
};

constexpr Name kEmbedding = {"model.embed_tokens", "token_embd"};
constexpr Name kFinalNorm = {"model.norm", "output_norm"};
constexpr Name kHead = {"lm_head", "output"};
constexpr Name kLayers = {"model.layers", "blk"};

constexpr Name kAttentionNorm = {"input_layernorm", "attn_norm"};
constexpr Name kQ = {"self_attn.q_proj", "attn_q"};
constexpr Name kK = {"self_attn.k_proj", "attn_k"};
constexpr Name kV = {"self_attn.v_proj", "attn_v"};
constexpr Name kFusedQkv = {"self_attn.qkv_proj", "attn_qkv"};
constexpr Name kQNorm = {"self_attn.q_norm", "attn_q_norm"};
constexpr Name kKNorm = {"self_attn.k_norm", "attn_k_norm"};
constexpr Name kOutput = {"self_attn.o_proj", "attn_output"};
constexpr Name kFfnNorm = {"post_attention_layernorm", "ffn_norm"};
constexpr Name kGate = {"mlp.gate_proj", "ffn_gate"};
constexpr Name kUp = {"mlp.up_proj", "ffn_up"};
constexpr Name kFusedGateUp = {"mlp.gate_up_proj", "ffn_up"};
constexpr Name kDown = {"mlp.down_proj", "ffn_down"};
// With post-norms, a folder's "post_attention_layernorm" is what it says.
constexpr Name kAttentionPostNorm = {"post_attention_layernorm", "post_attention_norm"};
constexpr Name kFfnPreNorm = {"pre_feedforward_layernorm", "ffn_norm"};
constexpr Name kFfnPostNorm = {"post_feedforward_layernorm", "post_ffw_norm"};

struct Part {
  Name name;
  int rows;
};

// Takes the tensors of the model as a whole, or of one layer.
class Taker {
 public:
  explicit Taker(ModelFile& file)
      : file_(file), is_folder_(file.checkpoint.format == CheckpointFormat::kFolder) {}
  Taker(ModelFile& file, int layer) : Taker(file) {
    prefix_ = spell(kLayers, std::to_string(layer)) + ".";
  }

  bool has(Name name) const { return file_.tensors.contains(spell(name)); }

  StoredMatrix matrix(Name name, int rows, int cols) {
    const Tensor tensor = file_.take_tensor(spell(name), rows, cols);
    return {{tensor, tensor.type}};
  }

  // The parts are tensors of their own, or in a fused family consecutive rows of `whole`.
  StoredMatrix stacked(Name whole, std::initializer_list<Part> parts, int cols) {
    StoredMatrix result;
    if (!file_.family->fused) {
      for (const Part& part : parts) result.push_back(matrix(part.name, part.rows, cols).front());
      return result;
    }
    int rows = 0;
    for (const Part& part : parts) rows += part.rows;
    Tensor slice = file_.take_tensor(spell(whole), rows, cols);
    for (const Part& part : parts) {
      slice.rows = part.rows;
      result.push_back({slice, slice.type});
      slice.data = slice.row(part.rows);
    }
    return result;
  }

  std::vector<float> biases(std::initializer_list<Part> parts) {
    std::vector<float> result;
    for (const Part& part : parts) {
      const std::vector<float> bias = file_.take_vector(spell(part.name, "bias"), part.rows);
      result.insert(result.end(), bias.begin(), bias.end());
    }
    return result;
  }

  std::vector<float> norm(Name name, int size) {
    std::vector<float> weights = file_.take_vector(spell(name), size);
    if (is_folder_ && file_.family->norms_omit_one) {
      for (float& weight : weights) weight += 1;
    }
    return weights;
  }

 private:
  std::string spell(Name name, std::string_view suffix = "weight") const {
    return formatted("{}{}.{}", prefix_, is_folder_ ? name.folder : name.gguf, suffix);
  }

  ModelFile& file_;
  bool is_folder_;
  std::string prefix_;
};

LayerWeights<StoredMatrix, std::vector<float>> take_layer(ModelFile& file, int index) {
  const Config& c = file.config();
  const Family& family = *file.family;
  const std::initializer_list<Part> qkv = {{kQ, c.q_dim()}, {kK, c.kv_dim()}, {kV, c.kv_dim()}};
  Taker take(file, index);

  LayerWeights<StoredMatrix, std::vector<float>> layer;
  layer.attention_norm = take.norm(kAttentionNorm, c.dim);
  layer.wqkv = take.stacked(kFusedQkv, qkv, c.dim);
  layer.wo = take.matrix(kOutput, c.dim, c.q_dim());
  layer.ffn_norm = take.norm(family.post_norms ? kFfnPreNorm : kFfnNorm, c.dim);
  layer.w_gate_up = take.stacked(kFusedGateUp, {{kGate, c.hidden_dim}, {kUp, c.hidden_dim}}, c.dim);
  layer.w_down = take.matrix(kDown, c.dim, c.hidden_dim);
  if (family.qkv_bias) layer.qkv_bias = take.biases(qkv);
  if (family.qk_norm) {
    layer.q_norm = take.norm(kQNorm, c.head_dim);
    layer.k_norm = take.norm(kKNorm, c.head_dim);
  }
  if (family.post_norms) {
    layer.attention_post_norm = take.norm(kAttentionPostNorm, c.dim);
    layer.ffn_post_norm = take.norm(kFfnPostNorm, c.dim);
  }
  return layer;
}

// Tensors that shared their bytes would let a small file ask for any amount of memory.
void refuse_overlaps(const ModelFile& file) {
  std::vector<std::pair<uintptr_t, const NamedTensors::value_type*>> by_address;
  by_address.reserve(file.tensors.size());
  for (const auto& entry : file.tensors) {
    by_address.emplace_back(reinterpret_cast<uintptr_t>(entry.second.data), &entry);
  }
  std::ranges::sort(by_address);
  uintptr_t end = 0;
  for (const auto& [address, entry] : by_address) {
    if (address < end) {
      file.refuse(formatted("tensor {} overlaps another; download the model again",
                            in_quotes(entry->first)));
    }
    end = address + entry->second.bytes();
  }
}

}  // namespace

StoredWeights take_weights(ModelFile& file) {
  refuse_overlaps(file);
  const Config& c = file.config();
  Taker take(file);

  StoredWeights weights;
  // Of two tied tensors, a writer may keep either.
  const bool only_head = file.may_tie_head && take.has(kHead) && !take.has(kEmbedding);
  weights.embedding = take.matrix(only_head ? kHead : kEmbedding, c.vocab_size, c.dim);
  if (!file.may_tie_head || take.has(kHead)) {
    weights.own_head = take.matrix(kHead, c.vocab_size, c.dim);
  }
  weights.final_norm = take.norm(kFinalNorm, c.dim);
  for (int l = 0; l < c.n_layers(); ++l) weights.layers.push_back(take_layer(file, l));

  if (!file.tensors.empty()) {
    file.refuse(formatted("tensor {} is no part of a {} model of {} layers; use another model",
                          in_quotes(file.tensors.begin()->first), file.family->name, c.n_layers()));
  }
  return weights;
}

}  // namespace llamarada
