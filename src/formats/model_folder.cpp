#include "src/formats/model_folder.h"

#include <algorithm>

#include "src/base/error.h"
#include "src/formats/reading.h"

namespace llamarada {
namespace fs = std::filesystem;
namespace {

// blobs/CHECKSUM in a repository of the cache, or blobs/XX/CHECKSUM if several share it.
bool is_cached_blob(const fs::path& file) {
  const std::string name = file.filename();
  const fs::path folder = file.parent_path();
  return name.size() >= 40 && name.find_first_not_of("0123456789abcdef") == std::string::npos &&
         (folder.filename() == "blobs" || folder.parent_path().filename() == "blobs");
}

}  // namespace

std::optional<fs::path> file_in(const fs::path& folder, const fs::path& name) {
  fs::path path = folder / name;
  std::error_code error;
  const fs::file_status status = fs::symlink_status(path, error);
  if (status.type() == fs::file_type::not_found) return std::nullopt;
  const fs::path target = fs::canonical(path, error);
  if (error && fs::is_symlink(status)) {
    fail("{} is a link that leads nowhere; copy the model again, with `cp -rL`", path.string());
  }
  const fs::path home = error ? "" : fs::canonical(folder / ".", error);
  if (error) fail("cannot read {}: {}; check the path", path.string(), error.message());

  const bool is_inside = std::ranges::mismatch(home, target).in1 == home.end();
  if (!is_inside && !is_cached_blob(target)) {
    fail("{} is a link to {}, outside the model's folder; if that is meant, copy the file in",
         path.string(), in_quotes(target.string()));
  }
  return path;
}

fs::path first_file_in(const fs::path& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (const auto path = file_in(folder, name)) return *path;
  }
  return {};
}

}  // namespace llamarada
