// A model in GGUF, whole or split.
#include <algorithm>
#include <cmath>
#include <set>

#include "src/base/error.h"
#include "src/formats/gguf_file.h"
#include "src/formats/model_file.h"
#include "src/formats/model_folder.h"
#include "src/formats/reading.h"
#include "src/formats/tokenizer.h"

namespace llamarada {
namespace {
namespace fs = std::filesystem;

using Parts = std::vector<std::shared_ptr<const GgufFile>>;

// All the parts of the model that `path` is a part of. The first has the metadata.
Parts open_parts(const fs::path& path) {
  const auto named = std::make_shared<const GgufFile>(path);
  const int64_t count = named->integer("split.count").value_or(1);
  if (count <= 1) return {named};

  const auto ending = [&](int64_t index) {
    return formatted("-{:05}-of-{:05}.gguf", static_cast<uint64_t>(index) + 1, count);
  };
  const int64_t named_index = named->integer("split.no").value_or(0);
  std::string stem = path.string();
  if (!stem.ends_with(ending(named_index))) {
    fail("{} is one part of a split model; give it back a name that ends in {}", stem,
         ending(named_index));
  }
  stem.resize(stem.size() - ending(named_index).size());

  Parts parts;
  for (int64_t index = 0; index < count; ++index) {
    const std::string name = stem + ending(index);
    if (index != named_index && !file_in(path.parent_path(), fs::path(name).filename())) {
      fail("{} is missing; put all {} parts in one folder", name, count);
    }
    parts.push_back(index == named_index ? named : std::make_shared<const GgufFile>(name));
    if (parts.back()->integer("split.no") != index ||
        parts.back()->integer("split.count") != count) {
      fail("{} is not part {} of {}; download it again", name, index + 1, count);
    }
  }
  return parts;
}

// Another version lays its blocks out differently under the same names.
void check_quantization_version(const GgufFile& file, const ModelFile& model) {
  constexpr int kVersion = 2;
  const int64_t version = file.integer("general.quantization_version").value_or(kVersion);
  const auto is_quantised = [](const auto& entry) { return block_size(entry.second.type) > 1; };
  if (version != kVersion && std::ranges::any_of(model.tensors, is_quantised)) {
    model.refuse(formatted("quantization version {} is not supported; use a file of version {}",
                           version, kVersion));
  }
}

const Family& family_of(const GgufFile& file) {
  const std::string_view architecture = file.text("general.architecture").value_or("");
  std::string known;
  for (const Family& family : families()) {
    if (family.gguf_architecture.empty()) continue;
    if (family.gguf_architecture == architecture) return family;
    known += formatted("{}{}", known.empty() ? "" : ", ", family.gguf_architecture);
  }
  fail("{}: the architecture {} is not supported; use a model of one of {}", file.path().string(),
       in_quotes(architecture), known);
}

// The keys under the architecture's name, which describe the computation. All must be understood.
class Settings {
 public:
  Settings(const GgufFile& file, const Family& family)
      : file_(file), prefix_(formatted("{}.", family.gguf_architecture)) {}

  std::optional<int64_t> integer(std::string_view name) { return file_.integer(take(name)); }
  std::optional<double> number(std::string_view name) { return file_.number(take(name)); }
  std::optional<std::string_view> text(std::string_view name) { return file_.text(take(name)); }
  std::vector<int64_t> integers(std::string_view name) { return file_.integers(take(name)); }

  template <class Value>
  Value required(std::optional<Value> (Settings::*read)(std::string_view), std::string_view name) {
    const std::optional<Value> value = (this->*read)(name);
    if (!value)
      fail("{} has no {}{}; convert the model again", file_.path().string(), prefix_, name);
    return *value;
  }
  int64_t size(std::string_view name) { return required(&Settings::integer, name); }

  // A setting that is understood only at one value.
  void allow(std::string_view name, double value) {
    if (number(name).value_or(value) != value) refuse(take(name));
  }

  void take_all_under(std::string_view group) {
    for (const std::string_view key : file_.keys()) {
      if (key.starts_with(prefix_ + std::string(group))) taken_.emplace(key);
    }
  }

  void refuse_the_rest() const {
    for (const std::string_view key : file_.keys()) {
      if (key.starts_with(prefix_) && !taken_.contains(key) && file_.is_set(key)) refuse(key);
    }
  }

 private:
  const std::string& take(std::string_view name) {
    return *taken_.insert(prefix_ + std::string(name)).first;
  }
  [[noreturn]] void refuse(std::string_view key) const {
    fail("{}: the setting {} is not supported at its value; use another model",
         file_.path().string(), in_quotes(key));
  }

  const GgufFile& file_;
  std::string prefix_;
  std::set<std::string, std::less<>> taken_;
};

void read_shape(Settings& settings, ModelFile& model) {
  const auto embedding = model.tensors.find("token_embd.weight");
  if (embedding == model.tensors.end()) {
    model.refuse("it has no tensor \"token_embd.weight\"; use a file that holds a model's weights");
  }
  const int64_t n_heads = settings.size("attention.head_count");
  model.set_shape({.dim = settings.size("embedding_length"),
                   .hidden_dim = settings.size("feed_forward_length"),
                   .n_layers = settings.size("block_count"),
                   .n_heads = n_heads,
                   .n_kv_heads = settings.integer("attention.head_count_kv").value_or(n_heads),
                   .head_dim = settings.integer("attention.key_length"),
                   .vocab_size = embedding->second.rows,
                   .max_context = settings.size("context_length")});
  const std::string_view layout = settings.text("tensor_data_layout").value_or("reference");
  if (layout != "reference" && layout != "Meta AI original pth") {  // two names for the usual one
    model.refuse(
        formatted("the tensor layout {} is not supported; use another model", in_quotes(layout)));
  }
  settings.integer("vocab_size");  // may count rows of padding that the converter dropped

  Config& config = model.config();
  settings.allow("attention.value_length", config.head_dim);
  settings.allow("attention.causal", 1);
  config.norm_eps =
      static_cast<float>(settings.required(&Settings::number, "attention.layer_norm_rms_epsilon"));
  config.rope_pairing = model.family->gguf_pairing;
  if (config.n_layers() == model.family->gguf_layers_with_narrow_scalar) {
    config.attention_scale = static_cast<float>(std::sqrt(1.0 * config.n_heads / config.dim));
  }
  if (const double scale = settings.number("attention.scale").value_or(0); scale != 0) {
    config.attention_scale = static_cast<float>(scale);
  }
}

void read_window(Settings& settings, ModelFile& model) {
  const WindowedLayers windowed = model.family->windowed;
  if (windowed != WindowedLayers::kAll && windowed != WindowedLayers::kInterleaved) return;
  const int64_t window = settings.integer("attention.sliding_window").value_or(0);
  if (windowed == WindowedLayers::kAll) {
    model.set_window(window, [](int) { return true; });
    return;
  }
  // The length of a run, or a flag for each layer.
  std::vector<int64_t> pattern = settings.integers("attention.sliding_window_pattern");
  if (pattern.empty()) pattern = {kInterleavedRun};
  if (pattern.size() == 1) {
    const int run = model.checked_size("sliding window pattern", pattern.front(), INT32_MAX);
    model.set_window(window, [&](int layer) { return (layer + 1) % run != 0; });
  } else if (pattern.size() == model.config().layers.size()) {
    model.set_window(window, [&](int layer) { return pattern[layer] != 0; });
  } else {
    model.refuse(
        "sliding_window_pattern does not have a flag for each layer; convert the model again");
  }
}

RopeSettings read_rope(Settings& settings, ModelFile& model) {
  const Config& config = model.config();
  RopeSettings rope;
  const int64_t turned = settings.integer("rope.dimension_count").value_or(config.head_dim);
  rope.n_pairs = model.checked_rope_pairs(turned);
  rope.theta = settings.number("rope.freq_base").value_or(model.family->defaults.rope_theta);
  rope.original_context = model.checked_size(
      "original context",
      settings.integer("rope.scaling.original_context_length").value_or(config.max_context),
      kMaxPositions);
  rope.factor = settings.number("rope.scaling.factor")
                    .value_or(settings.number("rope.scale_linear").value_or(0));
  if (rope.factor == 0) rope.factor = 1;
  rope.magnitude = settings.number("rope.scaling.attn_factor");
  settings.integer("rope.scaling.finetuned");  // history, with no effect

  const std::string_view type = settings.text("rope.scaling.type").value_or("linear");
  if (type == "longrope" || model.tensors.contains("rope_factors_long.weight")) {
    settings.allow("rope.scaling.factor", 1);
    rope.scaling = RopeScaling::kLongRope;
    rope.factor = 1.0 * config.max_context / rope.original_context;
    rope.divisors = model.take_vector("rope_factors_short.weight", rope.n_pairs);
    rope.long_divisors = model.take_vector("rope_factors_long.weight", rope.n_pairs);
    return rope;
  }
  if (model.tensors.contains("rope_freqs.weight")) {
    rope.divisors = model.take_vector("rope_freqs.weight", rope.n_pairs);
  }
  if (type == "yarn") {
    rope.scaling = RopeScaling::kYarn;
    rope.fast_turns = settings.number("rope.scaling.yarn_beta_fast").value_or(kYarnFastTurns);
    rope.slow_turns = settings.number("rope.scaling.yarn_beta_slow").value_or(rope.slow_turns);
    rope.magnitude =
        rope.magnitude.value_or(1) *
        settings.number("rope.scaling.yarn_attn_factor").value_or(yarn_magnitude(rope.factor));
    settings.allow("rope.scaling.yarn_ext_factor", 1);
  } else if (type == "linear") {
    rope.scaling = RopeScaling::kLinear;
  } else if (type != "none") {
    model.refuse(
        formatted("RoPE scaling of type {} is not supported; use another model", in_quotes(type)));
  }
  return rope;
}

// The tokenizer adds those that it knows by name.
void read_end_tokens(const GgufFile& file, ModelFile& model) {
  for (const std::string_view kind : {"eos", "eot", "eom"}) {
    model.add_end_token(file.integer(formatted("tokenizer.ggml.{}_token_id", kind)).value_or(-1));
  }
}

void read_sampling(const GgufFile& file, Checkpoint& checkpoint) {
  SamplingDefaults& sampling = checkpoint.sampling;
  sampling.temperature = file.number("general.sampling.temp");
  sampling.top_p = file.number("general.sampling.top_p");
  sampling.min_p = file.number("general.sampling.min_p");
  sampling.repetition_penalty = file.number("general.sampling.penalty_repeat");
  if (const auto top_k = file.integer("general.sampling.top_k")) {
    sampling.top_k = std::clamp<int64_t>(*top_k, 0, INT32_MAX);
  }
  for (const char* name : {"sequence", "penalty_last_n", "xtc_probability", "mirostat"}) {
    const std::string key = formatted("general.sampling.{}", name);
    if (file.is_set(key))
      checkpoint.notes.push_back(formatted("the file's {} is not applied", key));
  }
}

}  // namespace

ModelFile read_gguf(const fs::path& path) {
  const Parts parts = open_parts(path);
  const GgufFile& file = *parts.front();
  ModelFile model;
  model.checkpoint.format = CheckpointFormat::kGguf;
  model.checkpoint.path = file.path();
  model.checkpoint.memory.assign(parts.begin(), parts.end());
  model.family = &family_of(file);
  model.may_tie_head = true;

  Settings settings(file, *model.family);
  settings.allow("expert_count", 0);  // before the tensors, as the plainer reason
  for (const auto& part : parts) {
    for (const auto& [name, tensor] : part->tensors()) model.add_tensor(name, tensor);
  }
  check_quantization_version(file, model);
  read_shape(settings, model);
  read_window(settings, model);
  model.ropes.push_back(read_rope(settings, model));
  if (model.family->windowed == WindowedLayers::kInterleaved) {
    RopeSettings local;
    local.n_pairs = model.ropes.front().n_pairs;
    local.theta = settings.number("rope.freq_base_swa").value_or(kInterleavedRopeTheta);
    model.ropes.push_back(local);
  }
  if (!model.family->multimodal_type.empty()) {
    // They describe an image encoder, whose weights come in a file of their own.
    for (const char* group : {"vision.", "mm."}) settings.take_all_under(group);
  }
  settings.refuse_the_rest();

  if (has_vocabulary(file)) model.checkpoint.tokenizer = file.path();
  read_end_tokens(file, model);
  read_sampling(file, model.checkpoint);
  return model;
}

}  // namespace llamarada
