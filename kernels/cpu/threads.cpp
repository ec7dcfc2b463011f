#include "kernels/cpu/threads.h"

#include <vector>

#include "kernels/portable.h"

namespace llamarada::cpu {

float* thread_scratch(int64_t count) {
  struct alignas(64) Line {
    float values[16];
  };
  thread_local std::vector<Line> lines;
  const size_t n_lines = ceil_div<int64_t>(count, 16);
  if (lines.size() < n_lines) lines.resize(n_lines);
  return reinterpret_cast<float*>(lines.data());
}

}  // namespace llamarada::cpu
