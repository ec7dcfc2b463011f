// Models named hf:owner/name[:file], kept in the cache that Hugging Face's own clients use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace llamarada {

struct HubOptions {
  std::filesystem::path cache;
  std::string endpoint = "https://huggingface.co";
  std::string token;
  bool offline = false;
  int timeout_s = 30;  // for a server that stays silent

  // Called while a file downloads, in bytes; last with done == total. It may throw to cancel.
  std::function<void(const std::string& file, uint64_t done, uint64_t total)> on_progress;
  // One line that the user should see, such as that a cached copy stands in for the Hub's.
  std::function<void(const std::string& line)> on_notice;

  // From the HF_* variables and the saved login, as docs/downloads.md lists them.
  static HubOptions from_environment();
};

inline bool is_hub_name(std::string_view name) { return name.starts_with("hf:"); }

// Downloads what the cache lacks, and returns the model's folder or file there.
std::filesystem::path fetch_model(std::string_view name, const HubOptions& options);

}  // namespace llamarada
