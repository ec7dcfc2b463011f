// Which of a repository's files a model needs.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>

namespace llamarada::hub {

struct Repository {
  std::string name;  // for errors
  std::set<std::string> files;
  std::function<std::filesystem::path(const std::string& file)> obtain;  // gives its local path
};

// Obtains the files of the model that `wanted` names: a file, a GGUF type such as Q4_K_M, or if it
// is empty the repository's one model. Returns the folder or file to load.
std::filesystem::path obtain_model(const Repository& repository, const std::string& wanted);

}  // namespace llamarada::hub
