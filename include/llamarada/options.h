// Which model to open, and how.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "llamarada/device.h"

namespace llamarada {

class Backend;

struct Source {
  std::string model;  // a file, a folder or hf:owner/name[:file]
  // Each replaces the model's own, unless it is empty.
  std::filesystem::path tokenizer = {}, chat_template = {};
  std::string draft = {};  // like `model`: a small one that guesses for it; empty: lookup does

  std::function<void(const std::string& line)> on_notice = {};  // what the user should know
  std::function<void(const std::string& file, uint64_t done, uint64_t total)> on_download = {};

  void notice(const std::string& line) const {
    if (on_notice) on_notice(line);
  }
};

// What matrices become at load. With kNone they keep the file's values.
enum class Conversion : uint8_t { kNone, kBF16, kQ8_0, kQ4_K };

struct EngineOptions {
  Source source;
  Device device = Device::kAuto;
  Conversion conversion = Conversion::kNone;
  // Here n_slots may be 0, for as many as suit the device. The engine sets n_tokens and draft.
  BackendOptions backend = {};
  bool with_text = true;  // false: no tokenizer is read, and callers keep to token ids
  bool speculate = true;  // false: new_request asks for no guesses

  // Each replaces the file's figure, which a .bin lacks or often has wrong.
  std::optional<int> model_context = {};
  std::optional<double> rope_theta = {};
  std::optional<double> rope_llama3_factor = {};  // 8 for Llama 3.1 and 3.3, 32 for Llama 3.2
  std::optional<float> norm_eps = {};

  // For Llamarada's own tests: a back end in place of the device's.
  std::function<std::unique_ptr<Backend>(const Model&, const BackendOptions&)> make_backend = {};
};

}  // namespace llamarada
