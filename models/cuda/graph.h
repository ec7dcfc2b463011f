// A run of kernel launches, captured once and replayed.
#pragma once

#include <functional>

#include "kernels/cuda/runtime.h"

namespace llamarada::cuda {

class Graph {
 public:
  // The first call records what `launches` puts on the stream. Every call runs that.
  void launch(const Gpu& gpu, const std::function<void()>& launches);

 private:
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

}  // namespace llamarada::cuda
