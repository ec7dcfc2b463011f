#include "models/cuda/graph.h"

namespace llamarada::cuda {

void Graph::launch(const Gpu& gpu, const std::function<void()>& launches) {
  if (executable_ == nullptr) {
    constexpr const char* kAction = "capturing a graph";
    cudaGraph_t captured = nullptr;
    check(cudaStreamBeginCapture(gpu.stream, cudaStreamCaptureModeThreadLocal), kAction);
    try {
      launches();
    } catch (...) {
      if (cudaStreamEndCapture(gpu.stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check(cudaStreamEndCapture(gpu.stream, &captured), kAction);
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get()), kAction);
    executable_.reset(executable);
  }
  check(cudaGraphLaunch(executable_.get(), gpu.stream), "launching a graph");
}

}  // namespace llamarada::cuda
