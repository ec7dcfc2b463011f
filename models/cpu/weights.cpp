#include "models/cpu/weights.h"

#include <algorithm>

#include "kernels/cpu/convert.h"
#include "kernels/cpu/threads.h"

namespace llamarada::cpu {
namespace {

int64_t held_bytes(const MatrixPart& part) {
  if (part.run_as == part.stored.type) return part.stored.bytes();
  return part.stored.rows * row_bytes(part.run_as, part.stored.cols);
}

Tensor convert(const MatrixPart& part, std::byte* out) {
  constexpr int64_t kRowsAtOnce = 16;
  const Tensor& stored = part.stored;
  const int64_t stride = row_bytes(part.run_as, stored.cols);
  run_tasks(ceil_div(stored.rows, kRowsAtOnce), stored.rows * stored.cols, [&](int64_t task) {
    const int64_t first = task * kRowsAtOnce;
    convert_rows(stored, first, std::min(kRowsAtOnce, stored.rows - first), part.run_as,
                 out + first * stride);
  });
  return {.type = part.run_as, .rows = stored.rows, .cols = stored.cols, .data = out};
}

}  // namespace

WeightBytes count_weight_bytes(const StoredWeights& stored) {
  WeightBytes bytes;
  const auto count_matrix = [&](const StoredMatrix& matrix, MatrixRole role) {
    for (const MatrixPart& part : matrix) {
      bytes.all += held_bytes(part);
      if (role != MatrixRole::kLookup) bytes.read_by_step += held_bytes(part);
    }
    return 0;
  };
  load_weights(stored, count_matrix, [](const Vector&) { return 0; });
  return bytes;
}

Weights<Matrix, Vector> load_host_weights(const StoredWeights& stored,
                                          const std::function<void(int64_t)>& on_bytes) {
  const auto load_matrix = [&](const StoredMatrix& parts, MatrixRole) {
    Matrix matrix;
    for (const MatrixPart& part : parts) {
      if (part.run_as == part.stored.type) {
        matrix.parts.push_back(part.stored);
      } else {
        const HostMemory& memory = matrix.converted.emplace_back(held_bytes(part));
        matrix.parts.push_back(convert(part, memory.as<std::byte>()));
      }
      on_bytes(held_bytes(part));
    }
    return matrix;
  };
  return load_weights(stored, load_matrix, [](const Vector& vector) { return vector; });
}

}  // namespace llamarada::cpu
