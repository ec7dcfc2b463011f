// Takes the place of models/cuda/ in a build without the CUDA Toolkit.
#include "models/backend.h"
#include "src/base/error.h"

namespace llamarada {

std::string why_no_gpu() { return "this build has no CUDA support"; }

std::unique_ptr<Backend> make_cuda_backend(const Model& /*model*/,
                                           const BackendOptions& /*options*/) {
  fail("{}; install the CUDA Toolkit and build again, or use --device cpu", why_no_gpu());
}

}  // namespace llamarada
