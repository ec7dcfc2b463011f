// What the readers of model files share: bounds, and the wording of refusals.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "kernels/tensor.h"
#include "src/base/file.h"

namespace llamarada {

static_assert(std::endian::native == std::endian::little, "files are read in place");

// The caller has checked that `bytes` reach so far.
template <class Value>
Value value_at(std::span<const std::byte> bytes, size_t offset) {
  Value value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

// Text from a file, fit for a one-line message: in quotes, escaped, and cut if long.
std::string in_quotes(std::string_view text);

// Fails on what a download leaves in place of a file: nothing, a Git LFS pointer or a web page.
void refuse_stand_in(const MappedFile& file);

// Fails with both sizes unless the file has `needed` bytes or more.
void require_size(const MappedFile& file, uint64_t needed);
void require_exact_size(const MappedFile& file, uint64_t needed);  // and no more

// Fails before any of a file is read if it is too large for `what`, such as "a tokenizer".
void limit_size(const MappedFile& file, size_t most_mib, std::string_view what);

// The tensor of a vector or a matrix, with no data yet. `shape` is outermost first. Fails unless
// its rows are whole blocks and its size is far from overflowing.
Tensor checked_tensor(const MappedFile& file, std::string_view name, WeightType type,
                      std::span<const uint64_t> shape);

}  // namespace llamarada
