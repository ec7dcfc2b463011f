#include "src/formats/folder_config.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "src/base/format.h"

namespace llamarada {
namespace {

// Settings with no bearing on the logits. A star at either end stands for any text.
// clang-format off
constexpr std::string_view kInertKeys[] = {
    // Who wrote the file, and for which tool.
    "_*", "*_version", "*_name", "*name_or_path", "unsloth*", "transformers.js_config", "auto_map",
    "architectures", "model_type", "is_llama_config", "tokenizer_*", "processor_class",
    "*dtype", "bf16", "fp16", "use_bfloat16", "torchscript", "*_implementation", "*flash_att*",
    "use_cache", "return_dict*", "output_attentions", "output_hidden_states", "output_scores",
    "chunk_size_feed_forward", "is_decoder",
    // Training.
    "*dropout*", "*_pdrop", "initializer_range", "pretraining_tp", "gradient_checkpointing",
    "id2label", "label2id", "num_labels", "problem_type", "finetuning_task", "finetuned",
    "task_specific_params", "*_token_id", "*_token_index",
    // Generation, whose place is generation_config.json.
    "*max_length", "min_length", "max_new_tokens", "do_sample", "temperature", "top_k", "top_p",
    "typical_p", "*_penalty", "num_beam*", "num_return_sequences", "early_stopping",
    // Older spellings that transformers no longer reads.
    "max_sequence_length", "seq_length",
};
// clang-format on

bool matches(std::string_view key, std::string_view pattern) {
  const bool any_start = pattern.starts_with('*'), any_end = pattern.ends_with('*');
  pattern.remove_prefix(any_start ? 1 : 0);
  pattern.remove_suffix(any_end ? 1 : 0);
  if (any_start && any_end) return key.find(pattern) != std::string_view::npos;
  if (any_start) return key.ends_with(pattern);
  return any_end ? key.starts_with(pattern) : key == pattern;
}

// An object whose every member must be read, inert or switched off.
class Settings {
 public:
  explicit Settings(JsonView object) : object_(std::move(object)) {}

  JsonView take(std::string_view key) {
    taken_.insert(key);
    return object_[key];
  }

  // Required when there is no default.
  int64_t size(std::string_view key, int64_t by_default = 0) {
    return by_default == 0 ? take(key).integer() : take(key).integer_or(by_default);
  }

  // A setting that is understood only at one value.
  void allow(std::string_view key, double value) {
    if (take(key).number_or(value) != value) refuse(key);
  }

  void refuse_the_rest() const {
    for (const std::string_view key : object_.keys()) {
      const auto is_key = [&](std::string_view pattern) { return matches(key, pattern); };
      if (!taken_.contains(key) && object_[key].is_set() &&
          std::ranges::none_of(kInertKeys, is_key)) {
        refuse(key);
      }
    }
  }

  [[noreturn]] void refuse(std::string_view key) const {
    object_[key].refuse(
        "which is not supported; use another model, or remove a setting that has no effect");
  }

 private:
  JsonView object_;
  std::set<std::string_view> taken_;
};

const Family& family_of(const JsonView& root) {
  const JsonView type = root["model_type"];
  std::string known;
  for (const Family& family : families()) {
    known += formatted("{}{}", known.empty() ? "" : ", ", family.model_type);
    const bool is_multimodal =
        !family.multimodal_type.empty() && type.text() == family.multimodal_type;
    if (type.text() != family.model_type && !is_multimodal) continue;
    const std::string_view expected =
        is_multimodal ? family.multimodal_architecture : family.architecture;
    for (const JsonView& architecture : root["architectures"].items()) {
      if (architecture.text() != expected) {
        architecture.refuse(formatted("which is not supported; use a {} model", expected));
      }
    }
    return family;
  }
  type.refuse(formatted("which is not supported; use a model of one of {}", known));
}

void read_shape(Settings& settings, ModelFile& model) {
  const ConfigDefaults& defaults = model.family->defaults;
  const int64_t n_heads = settings.size("num_attention_heads", defaults.n_heads);
  const JsonView kv_heads = settings.take("num_key_value_heads");
  const bool usual_kv_heads = !kv_heads.is_written() && defaults.n_kv_heads != 0;
  const JsonView head_dim = settings.take("head_dim");
  model.set_shape({
      .dim = settings.size("hidden_size"),
      .hidden_dim = settings.size("intermediate_size"),
      .n_layers = settings.size("num_hidden_layers"),
      .n_heads = n_heads,
      .n_kv_heads = usual_kv_heads ? defaults.n_kv_heads : kv_heads.integer_or(n_heads),
      .head_dim = head_dim || defaults.head_dim != 0
                      ? std::optional(head_dim.integer_or(defaults.head_dim))
                      : std::nullopt,
      .vocab_size = settings.size("vocab_size", defaults.vocab_size),
      .max_context = settings.size("max_position_embeddings", defaults.max_context),
  });

  Config& config = model.config();
  config.rope_pairing = RopePairing::kHalves;
  config.norm_eps = static_cast<float>(settings.take("rms_norm_eps").number_or(defaults.norm_eps));
  if (defaults.query_scalar != 0) {
    const double scalar = settings.take("query_pre_attn_scalar").number_or(defaults.query_scalar);
    config.attention_scale = static_cast<float>(1 / std::sqrt(scalar));
  }
}

void read_activation(Settings& settings, ModelFile& model) {
  settings.take("hidden_act");  // superseded where the family has a key of its own
  const JsonView setting = settings.take(model.family->activation_key);
  if (!setting) return;
  if (setting.text() == "silu" || setting.text() == "swish") {
    model.config().activation = Activation::kSilu;
  } else if (setting.text() == "gelu_pytorch_tanh" || setting.text() == "gelu_new") {
    model.config().activation = Activation::kGeluTanh;
  } else {
    setting.refuse("which is not supported; use a model with silu or gelu_pytorch_tanh");
  }
}

void read_window(Settings& settings, ModelFile& model) {
  const WindowedLayers windowed = model.family->windowed;
  int64_t window = 0;
  if (windowed != WindowedLayers::kNone) {
    const JsonView size = settings.take("sliding_window");
    window = size.is_written() ? size.integer_or(0) : model.family->defaults.window;
  }

  std::function<bool(int)> is_windowed = [](int) { return true; };
  if (windowed == WindowedLayers::kUpper) {
    if (!settings.take("use_sliding_window").flag_or(false)) window = 0;
    const int64_t first = settings.take("max_window_layers").integer_or(28);
    is_windowed = [first](int layer) { return layer >= first; };
  } else if (windowed == WindowedLayers::kInterleaved) {
    const int run =
        model.checked_size("sliding window pattern",
                           settings.size("sliding_window_pattern", kInterleavedRun), INT32_MAX);
    is_windowed = [run](int layer) { return (layer + 1) % run != 0; };
  }

  if (const JsonView listed = settings.take("layer_types")) {
    const std::vector<JsonView> types = listed.items();
    if (types.size() != model.config().layers.size()) {
      listed.refuse("and should have an item for each layer; correct the file");
    }
    for (const JsonView& type : types) {
      if (type.text() != "full_attention" && (type.text() != "sliding_attention" || window == 0)) {
        type.refuse("which is neither full attention nor a window that is set; use another model");
      }
    }
    is_windowed = [types](int layer) { return types[layer].text() == "sliding_attention"; };
  }
  model.set_window(window, is_windowed);
}

std::vector<float> read_divisors(const JsonView& list, int n_pairs) {
  std::vector<float> divisors;
  for (const JsonView& item : list.items()) divisors.push_back(static_cast<float>(item.number()));
  if (std::ssize(divisors) != n_pairs) {
    list.refuse(formatted("and should be {} numbers; correct the file", n_pairs));
  }
  return divisors;
}

void read_scaling(Settings& own, int max_context, RopeSettings& rope) {
  const JsonView old_type = own.take("type"), new_type = own.take("rope_type");
  const JsonView& named = new_type ? new_type : old_type;
  const std::string_view type = named ? named.text() : "default";
  const double stretch = 1.0 * max_context / rope.original_context;

  if (type == "linear") {
    rope.scaling = RopeScaling::kLinear;
    rope.factor = own.take("factor").number();
  } else if (type == "llama3") {
    rope.scaling = RopeScaling::kLlama3;
    rope.factor = own.take("factor").number();
    rope.slow_turns = own.take("low_freq_factor").number();
    rope.fast_turns = own.take("high_freq_factor").number();
  } else if (type == "longrope" || type == "su" || (type == "yarn" && own.take("long_factor"))) {
    // Phi-3 has been published under all three names.
    rope.scaling = RopeScaling::kLongRope;
    rope.factor = own.take("factor").number_or(stretch);
    rope.divisors = read_divisors(own.take("short_factor"), rope.n_pairs);
    rope.long_divisors = read_divisors(own.take("long_factor"), rope.n_pairs);
  } else if (type == "yarn") {
    rope.scaling = RopeScaling::kYarn;
    rope.factor = own.take("factor").number_or(stretch);
    const JsonView slow = own.take("beta_slow"), fast = own.take("beta_fast");
    if (slow.is_set()) rope.slow_turns = slow.number();
    rope.fast_turns = fast.is_set() ? fast.number() : kYarnFastTurns;
    rope.whole_pairs = own.take("truncate").flag_or(true);
    const JsonView over = own.take("mscale"), under = own.take("mscale_all_dim");
    if (over.is_set() && under.is_set()) {
      rope.magnitude =
          yarn_magnitude(rope.factor, over.number()) / yarn_magnitude(rope.factor, under.number());
    }
  } else if (type != "default") {
    named.refuse(
        "which is not supported; use a model with linear, llama3, yarn or longrope scaling");
  }
  if (rope.scaling == RopeScaling::kYarn || rope.scaling == RopeScaling::kLongRope) {
    if (const JsonView given = own.take("attention_factor")) rope.magnitude = given.number();
  }
}

// Version 5 keeps all of a RoPE's settings in `parameters`, and version 4 only its scaling.
RopeSettings read_rope(const JsonView& parameters, double theta, Settings& outer,
                       ModelFile& model) {
  const Config& config = model.config();
  Settings own(parameters);
  RopeSettings rope;
  rope.theta = own.take("rope_theta").number_or(theta);

  constexpr std::string_view kShare = "partial_rotary_factor";
  const double share = own.take(kShare).number_or(outer.take(kShare).number_or(1));
  if (share != 1 && (!model.family->partial_rotary || share < 0 || share > 1)) {
    model.refuse(formatted("a {} of {} is not supported for {}; use another model", kShare, share,
                           model.family->name));
  }
  rope.n_pairs = model.checked_rope_pairs(static_cast<int>(config.head_dim * share));

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const int usual = model.family->defaults.original_context;
  rope.original_context = model.checked_size(
      "original context",
      outer.size(kOriginal, own.size(kOriginal, usual != 0 ? usual : config.max_context)),
      kMaxPositions);
  read_scaling(own, config.max_context, rope);
  own.refuse_the_rest();
  return rope;
}

void read_ropes(Settings& settings, ModelFile& model) {
  const JsonView scaling = settings.take("rope_scaling");
  const JsonView parameters = settings.take("rope_parameters");
  const double theta = settings.take("rope_theta").number_or(model.family->defaults.rope_theta);
  if (model.family->windowed != WindowedLayers::kInterleaved) {
    // People add rope_scaling by hand to files of either version.
    const double inner_theta = parameters["rope_theta"].number_or(theta);
    model.ropes = {
        read_rope(scaling.is_set() ? scaling : parameters, inner_theta, settings, model)};
    return;
  }
  Settings by_layer(parameters);
  const JsonView full = by_layer.take("full_attention"), local = by_layer.take("sliding_attention");
  by_layer.refuse_the_rest();
  const double local_theta = settings.take("rope_local_base_freq").number_or(kInterleavedRopeTheta);
  model.ropes = {read_rope(scaling.is_set() ? scaling : full, full["rope_theta"].number_or(theta),
                           settings, model),
                 read_rope(local, local_theta, settings, model)};
}

}  // namespace

void read_folder_config(const JsonView& root, ModelFile& model) {
  model.family = &family_of(root);
  const bool is_multimodal = root["model_type"].text() != model.family->model_type;
  const JsonView text = is_multimodal ? root["text_config"] : root;
  if (is_multimodal) {
    Settings outer(root);
    for (const char* key :
         {"text_config", "vision_config", "mm_tokens_per_image", "tie_word_embeddings"}) {
      outer.take(key);
    }
    outer.refuse_the_rest();
    model.checkpoint.notes.emplace_back("the model also reads images; only its text part is run");
  }

  Settings settings(text);
  read_shape(settings, model);
  read_activation(settings, model);
  read_window(settings, model);
  read_ropes(settings, model);
  model.may_tie_head = root["tie_word_embeddings"].flag_or(
      settings.take("tie_word_embeddings").flag_or(model.family->defaults.tied_head));
  if (model.family->qkv_bias) settings.take("attention_bias");
  if (!settings.take("is_causal").flag_or(true)) settings.refuse("is_causal");
  settings.allow("full_attn_mod", 1);
  settings.allow("interpolate_factor", 1);
  settings.refuse_the_rest();

  for (const JsonView& holder : {root, text}) {
    for (const JsonView& id : holder["eos_token_id"].items()) model.add_end_token(id.integer());
  }
}

}  // namespace llamarada
