#include "src/base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "src/base/error.h"

namespace llamarada {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  if (std::filesystem::is_other(path_, error)) {
    fail("{} is a pipe or a device; save it as a file first", path_.string());
  }
  size_ = std::filesystem::file_size(path_, error);
  if (!error && size_ > 0) {
    const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
    data_ =
        descriptor < 0 ? MAP_FAILED : mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data_ == MAP_FAILED) error.assign(errno, std::generic_category());
    if (descriptor >= 0) close(descriptor);
  }
  if (error) fail("cannot read {}: {}; check the path", path_.string(), error.message());
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace llamarada
