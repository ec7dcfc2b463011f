// The settings that Hugging Face's own clients read, with their precedence.
#include <strings.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "src/base/error.h"
#include "src/base/plain_text.h"
#include "src/hub/hub.h"
#include "src/text/unicode.h"

namespace llamarada {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// Three settings have an older name, which counts while the newer is not set.
const char* newer_if_set(const char* newer, const char* older) {
  return variable(newer).empty() ? older : newer;
}

bool is_on(const char* name) {
  return std::ranges::any_of(std::array{"1", "on", "true", "yes"}, [&](const char* word) {
    return strcasecmp(variable(name).c_str(), word) == 0;
  });
}

// Replaces ~ at the start, and each $NAME or ${NAME} that is set: no shell has seen a value that
// comes from a container's or a service's settings.
std::string expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, "${HOME}");
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const bool is_braced = path[at + 1] == '{';
    const size_t first = at + 1 + is_braced;
    size_t end = first;
    while (path[end] == '_' || std::isalnum(static_cast<unsigned char>(path[end]))) ++end;
    const char* value = std::getenv(path.substr(first, end - first).c_str());
    if (!value || (is_braced && path[end] != '}')) {
      ++at;
      continue;
    }
    path.replace(at, end + is_braced - at, value);
    at += std::strlen(value);
  }
  return path;
}

// The variable's path, or else `otherwise` inside `parent`; empty if both are unknown.
fs::path path_from(const char* name, const fs::path& parent, const char* otherwise) {
  if (!variable(name).empty()) return expanded(variable(name));
  return parent.empty() ? parent : parent / otherwise;
}

}  // namespace

HubOptions HubOptions::from_environment() {
  HubOptions options;
  const fs::path caches = path_from("XDG_CACHE_HOME", variable("HOME"), ".cache");
  const fs::path home = path_from("HF_HOME", caches, "huggingface");
  options.cache = path_from(newer_if_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub");
  if (!variable("HF_ENDPOINT").empty()) options.endpoint = variable("HF_ENDPOINT");
  options.offline = is_on(newer_if_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));

  options.token = trim(variable(newer_if_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")));
  if (options.token.empty()) {
    const fs::path saved = path_from("HF_TOKEN_PATH", home, "token");
    std::ifstream(saved) >> options.token;
    options.token = plain_text(options.token, saved.string());
  }
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) options.token.clear();

  if (const std::string seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT"); !seconds.empty()) {
    const char* end = seconds.data() + seconds.size();
    if (std::from_chars(seconds.data(), end, options.timeout_s).ptr != end ||
        options.timeout_s < 1) {
      fail("HF_HUB_DOWNLOAD_TIMEOUT is '{}'; give a whole number of seconds", seconds);
    }
  }
  return options;
}

}  // namespace llamarada
