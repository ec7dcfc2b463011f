// A model's weights on the CPU: the file's own bytes, except where `--weights` converts them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "models/cpu/host.h"
#include "models/weights.h"

namespace llamarada::cpu {

struct Matrix {
  std::vector<Tensor> parts;
  std::vector<HostMemory> converted;  // behind those parts that are not the file's
};

using Vector = std::vector<float>;

// Of the matrices as they will be held.
struct WeightBytes {
  int64_t all = 0;
  int64_t read_by_step = 0;
};

WeightBytes count_weight_bytes(const StoredWeights& stored);

// `on_bytes` is told the size of each part once it is ready.
Weights<Matrix, Vector> load_host_weights(const StoredWeights& stored,
                                          const std::function<void(int64_t)>& on_bytes);

}  // namespace llamarada::cpu
