// Downloading one file: resumed, checked, and in its place only once it is whole.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "src/hub/http.h"

namespace llamarada::hub {

struct RemoteFile {
  std::string name;  // in the repository
  std::string path;  // after the endpoint
  std::string checksum;
  uint64_t size = 0;
};

RemoteFile describe(HttpClient& client, const std::string& name, const std::string& path);

// Does nothing if `destination` exists, or comes to exist while another process holds `lock`.
void download(HttpClient& client, const RemoteFile& file, const std::filesystem::path& destination,
              const std::filesystem::path& lock, const HubOptions& options);

}  // namespace llamarada::hub
