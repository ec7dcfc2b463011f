// Weights that attention's spare blocks send for. Memory would idle through most of the Q/K/V
// matvec, whose rings hold nearly all of it, and the two matvecs that follow cannot start yet.
#pragma once

#include <algorithm>

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/pacer.cuh"
#include "kernels/cuda/runtime.h"

namespace llamarada::cuda {

class LaterWeights {
 public:
  LaterWeights() = default;  // none

  LaterWeights(const Gpu& gpu, const Matrix& wqkv)
      : matrices_{last_chunks(gpu, *wqkv.next, gpu.l2_bytes / 8),
                  last_chunks(gpu, *wqkv.next->next, gpu.l2_bytes / 5)} {
    const int64_t beyond_rings = wqkv.bytes() - int64_t{gpu.n_sms} * gpu.stage_shared;
    matrices_[1].delay_ns = gpu.ns_for(std::max<int64_t>(beyond_rings, 0));
  }

  // A warp takes every `step`-th chunk, until the kernel before ends.
  __device__ void prefetch(Pacer pacer, int first, int step) const {
#pragma unroll 1
    for (const LastChunks& chunks : matrices_) {
      int ns = chunks.delay_ns;
      for (int i = first; i < chunks.count && pacer.pause(ns); i += step, ns = chunks.chunk_ns) {
        if (lane_index() == 0) prefetch_to_l2(chunks[i], chunks.chunk_bytes);
      }
      pacer.pause(ns);
    }
    pacer.wait();
  }

 private:
  // Those that a matvec will not have sent for itself: the last column of each tile, then the one
  // before, and so on.
  struct LastChunks {
    Segment segment;
    int count = 0, chunk_bytes = 0, chunk_ns = 0;
    int delay_ns = 0;  // before the first, while memory has other work

    __device__ const std::byte* operator[](int i) const {
      const int64_t end_of_tile = int64_t{i % segment.n_tiles() + 1} * segment.n_chunks;
      return segment.chunks + (end_of_tile - 1 - i / segment.n_tiles()) * chunk_bytes;
    }
  };

  static LastChunks last_chunks(const Gpu& gpu, const Matrix& matrix, int most_bytes) {
    const Segment& segment = matrix.segments[0];
    const int bytes = chunk_shape(segment.layout).bytes;
    const int count = std::min(most_bytes / bytes, segment.n_tiles() * segment.n_chunks);
    return {segment, count, bytes, gpu.ns_for_each_warp(bytes)};
  }

  LastChunks matrices_[2];
};

}  // namespace llamarada::cuda
