#include "src/formats/reading.h"

#include <algorithm>

#include "src/base/error.h"

namespace llamarada {

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 100;
  return formatted("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

void refuse_stand_in(const MappedFile& file) {
  const std::string name = file.path().string();
  const std::string_view text = file.text();
  if (text.empty()) fail("{} is empty; download it again", name);
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`", name);
  }
  if (text.starts_with("<!DOCTYPE") || text.starts_with("<!doctype") || text.starts_with("<html")) {
    fail("{} is a web page, not the file itself; download it from its direct link", name);
  }
}

void require_size(const MappedFile& file, uint64_t needed) {
  if (file.bytes().size() >= needed) return;
  fail("{} is cut short: it has {} bytes and needs {}; download it again", file.path().string(),
       file.bytes().size(), needed);
}

void require_exact_size(const MappedFile& file, uint64_t needed) {
  require_size(file, needed);
  if (file.bytes().size() == needed) return;
  fail("{} has {} bytes, and its header accounts for {}; download it again", file.path().string(),
       file.bytes().size(), needed);
}

void limit_size(const MappedFile& file, size_t most_mib, std::string_view what) {
  if (file.bytes().size() <= most_mib << 20) return;
  fail("{} is larger than {} MiB, the limit for {}; check that it is the right file",
       file.path().string(), most_mib, what);
}

Tensor checked_tensor(const MappedFile& file, std::string_view name, WeightType type,
                      std::span<const uint64_t> shape) {
  constexpr uint64_t kLongestSide = uint64_t{1} << 28;
  const auto is_possible = [](uint64_t side) { return side >= 1 && side <= kLongestSide; };
  if (shape.empty() || shape.size() > 2 || !std::ranges::all_of(shape, is_possible)) {
    fail("{}: tensor {} is not a vector or a matrix with sides of 1 to {}; use another model",
         file.path().string(), in_quotes(name), kLongestSide);
  }
  const Tensor tensor{.type = type,
                      .rows = shape.size() == 2 ? static_cast<int64_t>(shape.front()) : 1,
                      .cols = static_cast<int64_t>(shape.back())};
  if (tensor.cols % block_size(type) != 0) {
    fail("{}: tensor {} has rows of {}, which are not whole {} blocks of {}; download it again",
         file.path().string(), in_quotes(name), tensor.cols, name_of(type), block_size(type));
  }
  return tensor;
}

}  // namespace llamarada
