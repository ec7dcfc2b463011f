// Opening a model as people download it: a llama2.c or llama3.c .bin, a GGUF file, or a Hugging
// Face folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/weights.h"
#include "src/base/token.h"

namespace llamarada {

// A setting that is given replaces the file's. A .bin records none of the last three.
struct CheckpointOptions {
  std::optional<WeightType> weights;  // kBF16, kQ8_0 or kQ4_K
  std::optional<double> rope_theta;
  std::optional<double> rope_llama3_factor;  // 8 for Llama 3.1 and 3.3, 32 for Llama 3.2
  std::optional<float> norm_eps;
};

enum class CheckpointFormat : uint8_t { kBin, kGguf, kFolder };

// What the model's makers recommend. Greedy decoding is temperature 0.
struct SamplingDefaults {
  std::optional<float> temperature, top_p, min_p, repetition_penalty;
  std::optional<int32_t> top_k;
};

struct Checkpoint {
  CheckpointFormat format = CheckpointFormat::kBin;
  // The .bin, the GGUF file (the first, when it is split), or the folder. The last two are also
  // where a chat template is.
  std::filesystem::path path;
  std::string family;  // "Llama", "Gemma 3": to show, not to branch on
  Model model;

  // The file that holds the vocabulary: a tokenizer.bin, tokenizer.json or tokenizer.model beside
  // the weights, or `path` itself for a GGUF. Empty when there is none.
  std::filesystem::path tokenizer;
  std::vector<Token> end_tokens;  // sampling any of them ends the text; sorted
  SamplingDefaults sampling;

  std::vector<std::string> notes;  // lines for stderr, such as a type that a width has forced
  std::vector<std::shared_ptr<const void>> memory;  // what the model's tensors point into
};

// Recognises the format by content. `path` may also be any part of a split GGUF, or a folder's
// config.json or safetensors file. Reads headers and norm weights, and no matrix.
Checkpoint load_checkpoint(const std::filesystem::path& path,
                           const CheckpointOptions& options = {});

}  // namespace llamarada
