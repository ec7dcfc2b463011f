#include "src/hub/download.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "src/base/file.h"
#include "src/hub/checksum.h"

namespace llamarada::hub {
namespace {

namespace fs = std::filesystem;

class OpenFile {
 public:
  explicit OpenFile(fs::path path) : path_(std::move(path)) {
    fs::create_directories(path_.parent_path());
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    check(descriptor_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  bool try_lock() { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }
  void lock() { check(flock(descriptor_, LOCK_EX)); }
  void clear() { check(ftruncate(descriptor_, 0)); }
  void sync() { check(fsync(descriptor_)); }
  void append(std::string_view bytes) {
    while (!bytes.empty())
      bytes.remove_prefix(check(write(descriptor_, bytes.data(), bytes.size())));
  }

 private:
  ssize_t check(ssize_t result) const {
    if (result >= 0) return result;
    throw fs::filesystem_error("", path_, std::error_code(errno, std::generic_category()));
  }

  fs::path path_;
  int descriptor_;
};

// Gives up after three failures in a row that leave `progress` no higher than it has been.
void with_retries(const std::function<void()>& attempt, const uint64_t& progress) {
  uint64_t best = progress;
  for (int failures = 0;;) {
    try {
      return attempt();
    } catch (const TransientError&) {
      failures = progress > best ? 0 : failures + 1;
      best = std::max(best, progress);
      if (failures == 3) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(250 * failures * failures));
    }
  }
}

// The first bytes of a file, which outlast this process, and their running checksum.
class PartialFile {
 public:
  PartialFile(const RemoteFile& remote, const fs::path& path)
      : remote_(remote), file_(path), checksum_(remote.checksum.size(), remote.size) {
    const MappedFile earlier(path);
    checksum_.add(earlier.text());
    size_ = earlier.text().size();
  }

  uint64_t size() const { return size_; }

  void restart() {
    file_.clear();
    checksum_ = Checksum(remote_.checksum.size(), remote_.size);
    size_ = 0;
  }

  // Fetches the rest, and returns whether the whole is right.
  bool complete(HttpClient& client, const HubOptions& options) {
    with_retries([&] { fetch_rest(client, options); }, size_);
    file_.sync();
    return checksum_.finish() == remote_.checksum;
  }

 private:
  void fetch_rest(HttpClient& client, const HubOptions& options) {
    if (size_ >= remote_.size) return;
    bool first = true;
    client.get(remote_.path, remote_.name, size_, [&](const Response& response, auto bytes) {
      if (std::exchange(first, false) && response.status != 206) restart();
      if (size_ + bytes.size() > remote_.size) {
        restart();
        fail("{} is longer than the {} bytes announced; try later", remote_.name, remote_.size);
      }
      file_.append(bytes);
      checksum_.add(bytes);
      size_ += bytes.size();
      if (options.on_progress) options.on_progress(remote_.name, size_, remote_.size);
    });
    if (size_ < remote_.size) {
      throw TransientError(formatted("{} ends after {} of {} bytes; run again to resume",
                                     remote_.name, size_, remote_.size));
    }
  }

  const RemoteFile& remote_;
  OpenFile file_;
  Checksum checksum_;
  uint64_t size_;
};

}  // namespace

RemoteFile describe(HttpClient& client, const std::string& name, const std::string& path) {
  Response response;
  with_retries([&] { response = client.head(path, name); }, 0);
  // For a file kept elsewhere, the plain headers are about the redirect.
  const auto header = [&](const char* linked, const char* plain) {
    const bool is_linked = response.status >= 300 || response.headers.contains(linked);
    return response.header(is_linked ? linked : plain);
  };
  RemoteFile file{name, path, header("x-linked-etag", "etag")};
  if (file.checksum.starts_with("W/")) file.checksum.erase(0, 2);
  std::erase(file.checksum, '"');
  const std::string size = header("x-linked-size", "content-length");
  if (std::from_chars(size.data(), size.data() + size.size(), file.size).ec != std::errc() ||
      !(is_hex(file.checksum, kSha256Digits) || is_hex(file.checksum, kSha1Digits))) {
    fail("the server gives no size and checksum for {}; check HF_ENDPOINT", name);
  }
  return file;
}

void download(HttpClient& client, const RemoteFile& file, const fs::path& destination,
              const fs::path& lock, const HubOptions& options) {
  OpenFile guard(lock);
  if (!guard.try_lock()) {
    if (options.on_notice) options.on_notice("waiting for another download of " + file.name);
    guard.lock();
  }
  if (fs::exists(destination)) return;

  const fs::path incomplete = destination.string() + ".incomplete";
  PartialFile partial(file, incomplete);
  const uint64_t resumed = partial.size(), room = fs::space(incomplete).available;
  if (file.size > resumed + room) {
    fail("{} needs {} more bytes and {} has {} free; make room, or set HF_HOME", file.name,
         file.size - resumed, options.cache.string(), room);
  }
  // What an earlier run left may be what is wrong, so that case gets a second try from the start.
  for (int tries_left = resumed > 0 ? 2 : 1; !partial.complete(client, options);) {
    partial.restart();
    if (--tries_left == 0) fail("{} does not match its checksum; run again", file.name);
  }
  fs::rename(incomplete, destination);
}

}  // namespace llamarada::hub
