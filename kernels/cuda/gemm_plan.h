// How one launch of the fused GEMM divides its work.
//
// A task is a band of eight tiles times a run of the step's rows, over all columns. Each block
// takes tasks of one segment in turn.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <climits>

#include "kernels/cuda/gemm_fused.h"
#include "kernels/cuda/parts.h"

namespace llamarada::cuda {

struct GemmPlan {
  // Shared memory holds panels of the rows, the barriers, and a ring of chunks for each warp.
  static constexpr int kPanelsBytes = 128 << 10, kRingsOffset = kPanelsBytes + 1024;

  CUtensorMap x{};  // in boxes of a run's rows and a panel's columns
  Part parts[Matrix::kMaxSegments];
  int n_rows = 0, n_runs = 0;
  int first_band = 0, end_band = INT_MAX;  // of every segment
  int ring_bytes = 0;
  GemmOutput output;

  LLAMARADA_SHARED int n_bands(const Part& part) const {
    return std::min(part.segment.n_bands(), end_band) - first_band;
  }
};

// A run has 128 or 256 rows.
void launch_fused_gemm(const Gpu& gpu, const GemmPlan& plan, int run_rows);

}  // namespace llamarada::cuda
