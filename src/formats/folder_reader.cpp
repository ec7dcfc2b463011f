// A model in a Hugging Face folder: config.json, safetensors, and generation_config.json.
#include <algorithm>
#include <cctype>
#include <climits>
#include <set>

#include "src/base/error.h"
#include "src/formats/folder_config.h"
#include "src/formats/model_folder.h"
#include "src/formats/safetensors.h"

namespace llamarada {
namespace {
namespace fs = std::filesystem;

// File names, in the order of preference that transformers has.
std::set<std::string> weight_files(const fs::path& folder) {
  if (file_in(folder, "model.safetensors")) return {"model.safetensors"};
  const JsonView places = JsonView::read_in(folder, "model.safetensors.index.json")["weight_map"];
  std::set<std::string> names;
  for (const std::string_view tensor : places.keys()) {
    const std::string_view name = places[tensor].text();
    const auto is_unfit = [](unsigned char c) { return c == '/' || std::iscntrl(c); };
    if (name.size() > NAME_MAX || std::ranges::any_of(name, is_unfit) ||
        !name.ends_with(".safetensors")) {
      places[tensor].refuse(
          "which is not a safetensors file in the folder; download the model again");
    }
    names.emplace(name);
  }
  return names;
}

// The name that a tensor of a multimodal model has in its text model; nothing for the rest.
std::optional<std::string> text_model_name(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {"language_model.", ""}, {"model.language_model.", "model."}};
  for (const auto& [from, to] : kRenamed) {
    if (name.starts_with(from)) return formatted("{}{}", to, name.substr(from.size()));
  }
  const std::string_view part = name.substr(name.starts_with("model.") ? sizeof("model") : 0);
  if (part.starts_with("vision_tower.") || part.starts_with("multi_modal_projector.")) return {};
  return std::string(name);
}

void add_tensors(const fs::path& path, bool is_multimodal, ModelFile& model) {
  const auto rename = [&](std::string_view name) -> std::optional<std::string> {
    // Old files hold a copy of the frequencies that the settings give.
    if (name.ends_with(".rotary_emb.inv_freq")) return {};
    return is_multimodal ? text_model_name(name) : std::string(name);
  };
  const auto file = std::make_shared<const MappedFile>(path);
  model.checkpoint.memory.push_back(file);
  for (const auto& [name, tensor] : read_safetensors(*file, rename)) model.add_tensor(name, tensor);
}

void read_generation_config(const JsonView& root, ModelFile& model) {
  for (const JsonView& id : root["eos_token_id"].items()) model.add_end_token(id.integer());

  const auto number = [&](std::string_view key) -> std::optional<float> {
    return root[key] ? std::optional(root[key].number()) : std::nullopt;
  };
  SamplingDefaults& sampling = model.checkpoint.sampling;
  sampling.temperature = root["do_sample"].flag_or(true) ? number("temperature") : 0.0F;
  sampling.top_p = number("top_p");
  sampling.min_p = number("min_p");
  sampling.repetition_penalty = number("repetition_penalty");
  if (root["top_k"]) sampling.top_k = std::clamp<int64_t>(root["top_k"].integer(), 0, INT32_MAX);

  const auto note = [&](std::string_view key) {
    model.checkpoint.notes.push_back(formatted("generation_config.json's {} is not applied", key));
  };
  for (const char* key : {"bad_words_ids",
                          "suppress_tokens",
                          "begin_suppress_tokens",
                          "stop_strings",
                          "sequence_bias",
                          "no_repeat_ngram_size",
                          "min_length",
                          "min_new_tokens",
                          "epsilon_cutoff",
                          "eta_cutoff",
                          "presence_penalty",
                          "frequency_penalty",
                          "top_h",
                          "penalty_alpha",
                          "dola_layers",
                          "forced_bos_token_id",
                          "forced_eos_token_id",
                          "force_words_ids",
                          "exponential_decay_length_penalty",
                          "token_healing",
                          "watermarking_config"}) {
    if (root[key].is_set()) note(key);
  }
  for (const char* key :
       {"num_beams", "typical_p", "guidance_scale", "encoder_repetition_penalty"}) {
    if (root[key].number_or(1) != 1) note(key);
  }
}

}  // namespace

ModelFile read_folder(const fs::path& folder, const fs::path& chosen) {
  ModelFile model;
  model.checkpoint.format = CheckpointFormat::kFolder;
  model.checkpoint.path = folder;
  const JsonView config = JsonView::read_in(folder, "config.json");
  if (!config && !chosen.empty()) {
    fail("{} has no config.json beside it; keep it in the model's folder", chosen.string());
  }
  if (!config) {
    model.refuse(
        "it has no config.json; name a Hugging Face model's folder, or a GGUF or .bin file");
  }
  read_folder_config(config, model);

  std::set<std::string> names = weight_files(folder);
  if (!chosen.empty() && !names.contains(chosen.filename())) names = {chosen.filename()};
  if (names.empty()) {
    model.refuse(
        "it has no model.safetensors or model.safetensors.index.json; download the "
        "weights as safetensors");
  }
  for (const std::string& name : names) {
    if (name != chosen.filename() && !file_in(folder, name)) {
      fail("{} is missing; download the whole model again", (folder / name).string());
    }
    add_tensors(folder / name, config["text_config"].is_set(), model);
  }

  read_generation_config(JsonView::read_in(folder, "generation_config.json"), model);
  model.checkpoint.tokenizer = first_file_in(folder, {"tokenizer.json", "tokenizer.model"});
  return model;
}

}  // namespace llamarada
