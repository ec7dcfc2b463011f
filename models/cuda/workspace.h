// The GPU memory that steps work in, allocated once.
#pragma once

#include <vector>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/matvec.h"
#include "kernels/cuda/rows.h"
#include "models/config.h"

namespace llamarada::cuda {

// Steps of up to this many rows take the matvec, and longer ones a GEMM.
constexpr int kMaxMatvecRows = kMaxDecodeRows;

// The activations of models/forward.h, [max_rows] each, and the kernels' scratch.
class Workspace {
 public:
  struct Needs {
    bool float32 = false, post_norms = false;
    int longest_chunk = 0;  // max_rows is less if that would take too much memory
    int decode_rows = 0;
  };

  Workspace(const Gpu& gpu, const Config& config, const Needs& needs);

  int max_rows;
  Floats residual;
  Floats branch;   // with post-norms: a block's output before its own
  Floats squares;  // [kMaxMatvecRows], see Residual
  Floats logits;   // [decode_rows], of the last decode step
  Activations normed, attended, hidden;

  // These are never in use at once, and share their memory, so their padding is not zeros.
  Floats qkv;  // with `queries`
  std::byte* queries = nullptr;
  Activations gate_up;    // both products, from a GEMM that cannot gate them
  Floats gate_up_floats;  // [kMaxMatvecRows]: the same from the matvec, when their types differ
  Floats chunk_logits;    // [kMaxMatvecRows]

  std::vector<Rotation> rotations;  // as Config::ropes
  SplitScratch splits;
  WayScratch ways;
  Gemm gemm;

 private:
  DeviceArray<std::byte> memory_;
  std::vector<DeviceArray<float>> frequencies_;
};

}  // namespace llamarada::cuda
