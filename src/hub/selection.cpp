#include "src/hub/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "src/base/error.h"
#include "src/formats/json_view.h"

namespace llamarada::hub {
namespace {

namespace fs = std::filesystem;

// A split GGUF's parts end like this.
constexpr std::string_view kPartExample = "-00001-of-00003.gguf";

bool matches(const char* pattern, const std::string& name) {
  return fnmatch(pattern, name.c_str(), 0) == 0;
}

bool is_part(const std::string& file) {
  return matches("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf", file);
}

std::string lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

// With its slash, or empty.
std::string folder_of(const std::string& file) { return file.substr(0, file.rfind('/') + 1); }

// `needed` is checked as a whole first, so that no download starts that cannot finish.
std::vector<fs::path> obtain_all(const Repository& repository,
                                 const std::set<std::string>& needed) {
  for (const std::string& file : needed) {
    if (!repository.files.contains(file)) {
      fail("{} lacks {}; get a complete copy of the model", repository.name, file);
    }
  }
  std::vector<fs::path> paths;
  paths.reserve(needed.size());
  for (const std::string& file : needed) paths.push_back(repository.obtain(file));
  return paths;
}

bool has_safetensors(const Repository& repository, const std::string& folder) {
  return repository.files.contains(folder + "model.safetensors") ||
         repository.files.contains(folder + "model.safetensors.index.json");
}

void obtain_tokenizer(const Repository& repository, const std::string& folder) {
  const auto has = [&](const char* file) { return repository.files.contains(folder + file); };
  for (const char* file :
       {has("tokenizer.json") ? "tokenizer.json" : "tokenizer.model", "tokenizer_config.json",
        "added_tokens.json", "special_tokens_map.json"}) {
    if (has(file)) repository.obtain(folder + file);
  }
}

// `wanted` is a file of the folder, or empty. A safetensors file that is not one of the model's own
// takes their place.
fs::path obtain_folder(const Repository& repository, const std::string& wanted) {
  const std::string folder = folder_of(wanted);
  const auto has = [&](const char* file) { return repository.files.contains(folder + file); };
  const fs::path config = obtain_all(repository, {folder + "config.json"})[0];
  for (const char* file : {"generation_config.json", "chat_template.jinja",
                           "additional_chat_templates/tool_use.jinja"}) {
    if (has(file)) repository.obtain(folder + file);
  }
  obtain_tokenizer(repository, folder);
  std::set<std::string> weights;
  if (has("model.safetensors")) {
    weights.insert(folder + "model.safetensors");
  } else if (has("model.safetensors.index.json")) {
    const fs::path index = obtain_all(repository, {folder + "model.safetensors.index.json"})[0];
    const JsonView shards = JsonView::read(index)["weight_map"];
    for (const std::string_view tensor : shards.keys()) {
      weights.insert(folder + std::string(shards[tensor].text()));
    }
  }
  if (wanted.ends_with(".safetensors") && !weights.contains(wanted))
    return repository.obtain(wanted);
  if (weights.empty()) weights.insert(folder + "model.safetensors");  // to be named as missing
  obtain_all(repository, weights);
  return config.parent_path();
}

fs::path obtain_gguf(const Repository& repository, const std::string& file) {
  if (!is_part(file)) return repository.obtain(file);
  const std::string stem = file.substr(0, file.size() - kPartExample.size());
  const int n_parts = std::stoi(file.substr(file.rfind('-') + 1));
  std::set<std::string> parts{file};
  for (int i = 1; i <= n_parts; ++i) {
    parts.insert(formatted("{}-{:05}-of-{:05}.gguf", stem, i, n_parts));
  }
  return obtain_all(repository, parts)[0];
}

// A llama2.c or llama3.c model, whose tokenizer lies beside it.
fs::path obtain_bin(const Repository& repository, const std::string& file) {
  for (const std::string& other : repository.files) {
    const bool is_tokenizer = matches("tok*.bin", fs::path(other).filename());
    if (is_tokenizer && folder_of(other) == folder_of(file)) repository.obtain(other);
  }
  obtain_tokenizer(repository, folder_of(file));
  return repository.obtain(file);
}

// One name for each GGUF model, leaving out vision projectors, draft heads and quantisers'
// statistics.
std::vector<std::string> gguf_models(const Repository& repository) {
  std::vector<std::string> models;
  for (const std::string& file : repository.files) {
    const bool is_first = !is_part(file) || matches("*-00001-of-?????.gguf", file);
    const std::string name = lower(fs::path(file).filename());
    const bool is_aid =
        matches("*mmproj*", name) || matches("mtp-*", name) || matches("imatrix*", name);
    if (file.ends_with(".gguf") && is_first && !is_aid) models.push_back(file);
  }
  return models;
}

bool has_type(const std::string& file, const std::string& type) {
  const size_t ending = is_part(file) ? kPartExample.size() : std::string_view(".gguf").size();
  const std::string stem = lower("/" + file.substr(0, file.size() - ending));
  return std::ranges::any_of(std::string_view("-._/"),
                             [&](char before) { return stem.ends_with(before + lower(type)); });
}

std::string listed(const std::vector<std::string>& names) {
  constexpr size_t kMaxNames = 8;
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kMaxNames); ++i) list += (i ? ", " : "") + names[i];
  return names.size() > kMaxNames ? formatted("{} and {} more", list, names.size() - kMaxNames)
                                  : list;
}

}  // namespace

fs::path obtain_model(const Repository& repository, const std::string& wanted) {
  if (repository.files.contains(wanted)) {
    if (wanted.ends_with(".gguf")) return obtain_gguf(repository, wanted);
    if (wanted.ends_with(".safetensors") || wanted.ends_with(".json")) {
      return obtain_folder(repository, wanted);
    }
    return obtain_bin(repository, wanted);
  }
  if (wanted.empty() && has_safetensors(repository, "")) return obtain_folder(repository, "");

  const std::vector<std::string> models = gguf_models(repository);
  std::vector<std::string> fitting = models;
  if (!wanted.empty()) std::erase_if(fitting, [&](auto& file) { return !has_type(file, wanted); });
  if (fitting.size() == 1) return obtain_gguf(repository, fitting[0]);
  if (!fitting.empty()) {
    fail("{} holds several models; end the name with :FILE for one of {}", repository.name,
         listed(fitting));
  }
  if (wanted.empty()) {
    fail("{} has no safetensors or GGUF model; for a llama2.c one, end the name with :FILE",
         repository.name);
  }
  fail("{} has no {}; {}", repository.name, wanted,
       models.empty() ? "check the file's name" : "choose from " + listed(models));
}

}  // namespace llamarada::hub
