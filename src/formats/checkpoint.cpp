#include "src/formats/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "src/base/error.h"
#include "src/formats/gguf_file.h"
#include "src/formats/model_file.h"
#include "src/formats/reading.h"
#include "src/formats/safetensors.h"

namespace llamarada {
namespace {
namespace fs = std::filesystem;

void refuse_other_format(const MappedFile& file) {
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PK\3\4", "a zip archive or a PyTorch checkpoint"},
      {"\x80\2\x8a\n", "a PyTorch checkpoint"},
      {"lmgg", "a GGML file"},
      {"fmgg", "a GGML file"},
      {"tjgg", "a GGML file"},
      {"\3757zXZ", "compressed with xz"},
      {"\37\213\10", "compressed with gzip"},
      {"{\"", "JSON"},
      {"{\n ", "JSON"},
      {"{\r\n", "JSON"},
  };
  for (const auto& [signature, what] : kSignatures) {
    if (file.text().starts_with(signature)) {
      fail("{} is {}; use a GGUF file, a llama2.c .bin or a Hugging Face folder with safetensors",
           file.path().string(), what);
    }
  }
}

ModelFile read_by_content(const fs::path& path) {
  if (fs::is_directory(path)) return read_folder(path, {});
  auto file = std::make_shared<const MappedFile>(path);
  refuse_stand_in(*file);
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (is_gguf(file->bytes())) return read_gguf(path);
  if (is_safetensors(*file)) return read_folder(folder, path);
  if (path.filename() == "config.json") return read_folder(folder, {});
  refuse_other_format(*file);
  return read_bin(std::move(file));  // version 0 has no signature
}

void override_settings(const CheckpointOptions& options, ModelFile& model) {
  if (options.norm_eps) model.config().norm_eps = *options.norm_eps;
  RopeSettings& rope = model.ropes.front();
  if (options.rope_theta) rope.theta = *options.rope_theta;
  if (options.rope_llama3_factor) {
    RopeSettings scaled;
    scaled.n_pairs = rope.n_pairs;
    scaled.theta = rope.theta;
    scaled.scaling = RopeScaling::kLlama3;
    scaled.factor = *options.rope_llama3_factor;
    scaled.original_context = kLlama3OriginalContext;
    scaled.fast_turns = kLlama3FastTurns;
    rope = scaled;
  } else if (model.may_omit_scaling) {
    model.checkpoint.notes.emplace_back(
        "a .bin does not record RoPE scaling, so this runs as Llama 3; add --rope-llama3-factor 8 "
        "for Llama 3.1 and 3.3, or 32 for 3.2");
  }
}

void require_positive(const ModelFile& model, std::string_view what, double value) {
  if (!(value > 0 && std::isfinite(value))) {
    model.refuse(formatted("{} is {}, and must be a positive number; correct it", what, value));
  }
}

void set_ropes(ModelFile& model) {
  Config& config = model.config();
  for (const RopeSettings& settings : model.ropes) {
    require_positive(model, "RoPE's theta", settings.theta);
    require_positive(model, "RoPE's scaling factor", settings.factor);
    require_positive(model, "RoPE's number of pairs", settings.n_pairs);
    if (settings.scaling == RopeScaling::kLlama3 || settings.scaling == RopeScaling::kYarn) {
      require_positive(model, "the slow end of RoPE's blend", settings.slow_turns);
      if (!(settings.fast_turns >= settings.slow_turns))
        model.refuse("the fast end of RoPE's blend is below its slow end; correct it");
    }
    const Rope& rope = config.ropes.emplace_back(make_rope(settings));
    require_positive(model, "RoPE's attention factor", rope.magnitude);
    for (const auto* frequencies : {&rope.frequencies, &rope.long_frequencies}) {
      for (const float frequency : *frequencies)
        require_positive(model, "a RoPE frequency", frequency);
    }

    if (settings.scaling == RopeScaling::kLongRope) {
      if (model.ropes.size() > 1) {
        model.refuse("longrope is not supported beside a second RoPE; use another model");
      }
      config.long_rope_after = settings.original_context;
    }
    // YaRN is switched on by adding its settings alone, which leaves the stated context as it was.
    if (settings.scaling == RopeScaling::kYarn) {
      const double reach =
          std::min<double>(settings.factor * settings.original_context, kMaxPositions);
      config.max_context = std::max(config.max_context, static_cast<int>(reach));
    }
  }
}

void check_numbers(ModelFile& model) {
  require_positive(model, "RMSNorm's epsilon", model.config().norm_eps);
  require_positive(model, "the attention scale", model.config().attention_scale);
  const SamplingDefaults& sampling = model.checkpoint.sampling;
  require_positive(model, "the default repetition penalty",
                   sampling.repetition_penalty.value_or(1));
  const auto require_within = [&](std::string_view what, std::optional<float> value, float most) {
    if (value && !(*value >= 0 && *value <= most)) {
      model.refuse(
          formatted("the default {} is {}, and must be 0 to {}; correct it", what, *value, most));
    }
  };
  require_within("temperature", sampling.temperature, 100);
  require_within("top_p", sampling.top_p, 1);
  require_within("min_p", sampling.min_p, 1);
}

// The narrowest type, from `wanted` up, whose blocks make whole rows.
WeightType type_for_width(WeightType wanted, int64_t cols) {
  if (cols % block_size(wanted) == 0) return wanted;
  return cols % block_size(WeightType::kQ8_0) == 0 ? WeightType::kQ8_0 : WeightType::kBF16;
}

void run_as(WeightType wanted, Checkpoint& checkpoint) {
  StoredWeights& weights = checkpoint.model.weights;
  std::vector<StoredMatrix*> matrices = {&weights.embedding};
  if (weights.own_head) matrices.push_back(&*weights.own_head);
  for (auto& layer : weights.layers) {
    matrices.insert(matrices.end(), {&layer.wqkv, &layer.wo, &layer.w_gate_up, &layer.w_down});
  }

  std::set<int64_t> forced_widths;
  for (StoredMatrix* matrix : matrices) {
    // The head's errors land on the logits undiluted, so it never goes below 8 bits.
    const bool is_spared = wanted == WeightType::kQ4_K && matrix == &weights.head();
    const WeightType type = is_spared ? WeightType::kQ8_0 : wanted;
    for (MatrixPart& part : *matrix) {
      part.run_as = type_for_width(type, part.stored.cols);
      if (part.run_as != type) forced_widths.insert(part.stored.cols);
    }
  }
  for (const int64_t cols : forced_widths) {
    checkpoint.notes.push_back(formatted(
        "{} needs a width that is a multiple of {}, so the matrices of width {} run as {}",
        name_of(wanted), block_size(wanted), cols, name_of(type_for_width(wanted, cols))));
  }
}

}  // namespace

Checkpoint load_checkpoint(const fs::path& path, const CheckpointOptions& options) try {
  ModelFile model = read_by_content(path);
  override_settings(options, model);
  set_ropes(model);
  check_numbers(model);
  model.checkpoint.model.weights = take_weights(model);
  if (options.weights) run_as(*options.weights, model.checkpoint);
  return std::move(model.checkpoint);
} catch (const fs::filesystem_error& error) {
  fail("cannot read {}: {}; check the path", error.path1().string(), error.code().message());
}

}  // namespace llamarada
