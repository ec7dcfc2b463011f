// The safetensors container: a length, a JSON header of that length, and the tensors' bytes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/tensor.h"
#include "src/base/file.h"

namespace llamarada {

bool is_safetensors(const MappedFile& file);

// What to call a tensor. Nothing leaves it out, and it may then have any type and shape.
using RenameTensor = std::function<std::optional<std::string>(std::string_view)>;

std::vector<std::pair<std::string, Tensor>> read_safetensors(const MappedFile& file,
                                                             const RenameTensor& rename);

}  // namespace llamarada
