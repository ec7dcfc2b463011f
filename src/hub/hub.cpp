// The cache holds a repository as models--owner--name/ with
//   blobs/CHECKSUM          each file's content
//   snapshots/COMMIT/FILE   a relative link to its blob
//   refs/main               the commit that was last fetched
#include "src/hub/hub.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "src/formats/json_view.h"
#include "src/hub/checksum.h"
#include "src/hub/download.h"
#include "src/hub/selection.h"

namespace llamarada {
namespace hub {
namespace {

namespace fs = std::filesystem;

bool is_name_part(std::string_view part) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return !part.empty() && part[0] != '.' && part.find("--") == std::string::npos &&
         std::ranges::all_of(part, allowed);
}

bool stays_inside_folder(std::string_view file) {
  const std::string framed = formatted("/{}/", file);
  const auto holds = [&](const char* step) { return framed.find(step) != std::string::npos; };
  return !holds("//") && !holds("/./") && !holds("/../") &&
         std::ranges::none_of(file, [](unsigned char c) { return c < ' '; });
}

// The commit and the files are safe to use as relative paths.
struct Listing {
  std::string commit;
  std::set<std::string> files;
};

Listing parse_listing(std::string_view json) {
  constexpr size_t kMaxFiles = 1 << 18;
  const JsonView document = JsonView::parse(json, "the file list");
  Listing listing{std::string(document["sha"].text()), {}};
  if (!is_hex(listing.commit, kSha1Digits)) fail("the commit is not a checksum");
  for (const JsonView& sibling : document["siblings"].items(kMaxFiles)) {
    const std::string_view file = sibling["rfilename"].text();
    if (!stays_inside_folder(file)) fail("a file lies outside the repository");
    listing.files.emplace(file);
  }
  return listing;
}

// An error's message, less its remedy.
std::string cause_of(const Error& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(0, message.find(';')));
}

class Fetch {
 public:
  Fetch(std::string_view name, const HubOptions& options) : options_(options) {
    const std::string_view rest = is_hub_name(name) ? name.substr(3) : "";
    repository_ = rest.substr(0, rest.find(':'));
    wanted_ = rest.substr(std::min(repository_.size() + 1, rest.size()));
    const size_t slash = repository_.find('/');
    const std::string owner = repository_.substr(0, slash), model = repository_.substr(slash + 1);
    if (slash == std::string::npos || !is_name_part(owner) || !is_name_part(model)) {
      fail("{} is not a model's name; write hf:owner/name or hf:owner/name:file", name);
    }
    if (options.cache.empty()) fail("there is no home folder for downloads; set HF_HOME");
    folder_ = options.cache / formatted("models--{}--{}", owner, model);
  }

  fs::path run() const {
    if (options_.offline) return from_cache();
    HttpClient client(options_);
    Listing listing;
    try {
      listing = list_files(client);
    } catch (const Error& failure) {
      return in_place_of_hub(failure);
    }
    const auto obtain = [&](const std::string& file) {
      return obtain_file(client, listing.commit, file);
    };
    fs::path model = obtain_model({repository_, listing.files, obtain}, wanted_);
    if (cached_commit() != listing.commit) record_commit(listing.commit);
    return model;
  }

 private:
  Listing list_files(HttpClient& client) const {
    constexpr size_t kMaxBytes = 32 << 20;
    std::string json;
    client.get(formatted("api/models/{}/revision/main", repository_), repository_, 0,
               [&](const Response& /*response*/, std::string_view bytes) {
                 json += bytes;
                 if (json.size() > kMaxBytes) fail("the file list is too long; check HF_ENDPOINT");
               });
    try {
      return parse_listing(json);
    } catch (const Error& error) {
      fail("the Hub's answer about {} is not valid ({}); check HF_ENDPOINT", repository_,
           cause_of(error));
    }
  }

  fs::path obtain_file(HttpClient& client, const std::string& commit,
                       const std::string& name) const {
    fs::path link = folder_ / "snapshots" / commit / name;
    if (fs::exists(link)) return link;
    const RemoteFile file =
        describe(client, name, formatted("{}/resolve/{}/{}", repository_, commit, name));
    const fs::path blob = folder_ / "blobs" / file.checksum;
    download(client, file, blob,
             options_.cache / ".locks" / folder_.filename() / (file.checksum + ".lock"), options_);
    replace_atomically(link, [&](const fs::path& draft) {
      fs::create_symlink(blob.lexically_relative(link.parent_path()), draft);
    });
    return link;
  }

  std::string cached_commit() const {
    std::string commit;
    std::ifstream(folder_ / "refs" / "main") >> commit;
    return is_hex(commit, kSha1Digits) ? commit : "";
  }

  // Comes last, so that an interrupted update leaves the older model usable offline.
  void record_commit(const std::string& commit) const {
    replace_atomically(folder_ / "refs" / "main", [&](const fs::path& draft) {
      if (std::ofstream(draft) << commit << std::flush) return;
      throw fs::filesystem_error("", draft, std::error_code(errno, std::generic_category()));
    });
  }

  static void replace_atomically(const fs::path& path,
                                 const std::function<void(const fs::path&)>& write) {
    const fs::path draft = formatted("{}.{}", path.string(), gettid());
    fs::create_directories(path.parent_path());
    fs::remove(draft);
    write(draft);
    fs::rename(draft, path);
  }

  fs::path from_cache() const {
    const std::string commit = cached_commit();
    const fs::path snapshot = folder_ / "snapshots" / commit;
    if (commit.empty() || !fs::exists(snapshot)) {
      fail("{} is not in {}; unset HF_HUB_OFFLINE to download it", repository_,
           options_.cache.string());
    }
    Repository cached{"the offline copy of " + repository_, {}, [&](const std::string& file) {
                        return snapshot / file;
                      }};
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot)) {
      if (entry.is_regular_file()) cached.files.insert(entry.path().lexically_relative(snapshot));
    }
    return obtain_model(cached, wanted_);
  }

  fs::path in_place_of_hub(const Error& failure) const {
    fs::path model;
    try {
      model = from_cache();
    } catch (const Error&) {
      throw Error(failure.what());
    }
    if (options_.on_notice) {
      options_.on_notice("using the cached copy, as " + cause_of(failure));
    }
    return model;
  }

  const HubOptions& options_;
  std::string repository_, wanted_;
  fs::path folder_;
};

}  // namespace
}  // namespace hub

std::filesystem::path fetch_model(std::string_view name, const HubOptions& options) {
  try {
    return hub::Fetch(name, options).run();
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot use {}: {}; mend that, or set HF_HOME to another folder", error.path1().string(),
         error.code().message());
  }
}

}  // namespace llamarada
