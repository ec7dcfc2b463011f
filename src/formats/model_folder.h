// Finding the files that go with a model, without being led out of its folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace llamarada {

// `folder / name`, or nothing if the folder has no such entry. Archives and git repositories can
// hold links to any of the user's files, so this fails on one that leaves the folder, unless it
// ends at a blob of Hugging Face's cache.
std::optional<std::filesystem::path> file_in(const std::filesystem::path& folder,
                                             const std::filesystem::path& name);

// The first of `names` that is there, or an empty path.
std::filesystem::path first_file_in(const std::filesystem::path& folder,
                                    const std::vector<std::string>& names);

}  // namespace llamarada
