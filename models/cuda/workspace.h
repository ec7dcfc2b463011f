// The GPU memory that steps work in, allocated once.
#pragma once

#include <vector>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/rows.h"
#include "models/config.h"

namespace llamarada::cuda {

// Steps of up to this many rows take the matvec, and longer ones cuBLAS.
constexpr int kMaxMatvecRows = kMaxDecodeRows;

// The activations of models/forward.h, [max_rows] each, and the kernels' scratch.
class Workspace {
 public:
  // Holds a chunk of up to `longest` rows, or fewer if that would take over kMostBytes.
  Workspace(const Gpu& gpu, const Config& config, bool float32, int longest, int n_slots);

  static constexpr int64_t kMostBytes = int64_t{1} << 30;

  int max_rows;
  Floats residual, qkv;
  Floats branch;                // a block's output, before its post-norm
  Floats squares;               // [kMaxMatvecRows], see Residual
  Floats logits, chunk_logits;  // [kMaxMatvecRows]: of the last decode step, and of prefill
  Activations normed, attended, hidden;
  Activations gate_up;    // both products, from cuBLAS
  Floats gate_up_floats;  // [kMaxMatvecRows]: the same from the matvec, when their types differ
  Bfloat16* queries;
  std::vector<Rotation> rotations;  // as Config::ropes
  SplitScratch splits;
  Gemm gemm;

 private:
  DeviceArray<std::byte> memory_;
  std::vector<DeviceArray<float>> frequencies_;
};

}  // namespace llamarada::cuda
