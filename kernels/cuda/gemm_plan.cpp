#include "kernels/cuda/gemm_plan.h"

#include <algorithm>
#include <span>
#include <utility>

#include "src/base/error.h"

namespace llamarada::cuda {
namespace {

// The driver is not linked, so that the program starts without one.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault),
        "looking for tensor maps");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Rows past the last read as zeros.
CUtensorMap map_of(const Activations& x, int n_rows, int run_rows) {
  static const auto encode = find_encoder();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(x.stride), static_cast<cuuint64_t>(n_rows)};
  const cuuint64_t pitch = sizes[0] * sizeof(Bfloat16);
  const cuuint32_t box[] = {kPanelCols, static_cast<cuuint32_t>(run_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, x.data, sizes, &pitch, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    fail("the GPU's driver refused a tensor map; update it, or use --device cpu");
  }
  return map;
}

// Shares the blocks among the parts, and returns the time of the busiest, in rows.
int share_tasks(const Gpu& gpu, GemmPlan& plan, std::span<Part> parts, int run_rows) {
  constexpr int kTaskCost = 32;
  plan.n_runs = ceil_div(plan.n_rows, run_rows);
  const auto tasks_each = [&](const Part& part) {
    return ceil_div(plan.n_bands(part) * plan.n_runs, part.n_blocks);
  };
  share_blocks(parts, gpu.n_sms, tasks_each);
  return tasks_each(std::ranges::max(parts, {}, tasks_each)) * (run_rows + kTaskCost);
}

}  // namespace

bool can_fuse_gemm(const Gpu& gpu, const Matrix& matrix, const Activations& x) {
  const auto is_float32 = [](const Segment& segment) {
    return segment.layout == layout_of(WeightType::kF32);
  };
  return gpu.warpgroups && !x.float32 &&
         std::ranges::none_of(std::span(matrix.segments, matrix.n_segments), is_float32);
}

void fused_gemm(const Gpu& gpu, const Matrix& matrix, const Activations& x, int n_rows,
                const GemmOutput& output) {
  GemmPlan plan{.n_rows = n_rows,
                .ring_bytes = ring_bytes_after(GemmPlan::kRingsOffset, gpu.max_shared),
                .output = output};
  const std::span parts = list_parts(matrix, gpu.n_sms, plan.parts);

  const auto cost = [&](int run_rows) { return share_tasks(gpu, plan, parts, run_rows); };
  const auto launch = [&](int run_rows) {
    share_tasks(gpu, plan, parts, run_rows);
    plan.x = map_of(x, n_rows, run_rows);
    launch_fused_gemm(gpu, plan, run_rows);
  };

  // Long runs decode each weight less often, and short ones fill the GPU more evenly. So where the
  // last round of long ones would leave half the GPU idle, short ones take its bands.
  if (const int n_runs = ceil_div(n_rows, 256); parts.size() == 1 && n_rows > 128) {
    const int n_bands = parts[0].segment.n_bands();
    const int in_full_rounds = n_bands * n_runs / gpu.n_sms * gpu.n_sms / n_runs;
    const int n_left = (n_bands - in_full_rounds) * ceil_div(n_rows, 128);
    if (in_full_rounds > 0 && n_left > 0 && n_left <= gpu.n_sms &&
        ceil_div(n_rows, 128) == 2 * n_runs) {
      plan.end_band = in_full_rounds;
      launch(256);
      plan.first_band = std::exchange(plan.end_band, n_bands);
    }
  }
  launch(cost(128) < cost(256) ? 128 : 256);
}

}  // namespace llamarada::cuda
