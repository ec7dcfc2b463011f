// The start of the matvec for many rows: lays the rows out as each segment's products take them,
// and finds their norms.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_epilogue.cuh"
#include "kernels/cuda/staged_product.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kWarps = 4;

// A warp for each batch of eight rows in each column of chunks, and then one for each row.
__global__ void __maxnreg__(kRegistersBesideWide)
    stage_rows(const __grid_constant__ MatvecPlan plan, int most_chunks) {
  release_next_kernel();
  const SegmentPlan& part = plan.segments[blockIdx.z];
  const int chunk = kWarps * static_cast<int>(blockIdx.x) + warp_index();
  const int batch = static_cast<int>(blockIdx.y);
  wait_for_previous_kernel();
  if (const int row = chunk - most_chunks; row >= 0 && row < 8 && blockIdx.z == 0) {
    find_norm(plan, 8 * batch + row, plan.norms);
  }
  if (chunk >= part.segment.n_chunks) return;

  visit_chunk(part.segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
    RowColumns<Chunk, Bfloat16> x;
    x.load(StepRows<Bfloat16, 8>{plan.input, 8 * batch, chunk * Chunk::kCols});
    x.prepare();

    const int n_rows = staged_rows(plan.input.n_rows);
    std::byte* column = part.staged + chunk * staged_bytes(n_rows, Chunk::kCols);
    const auto put = [&](int step, const uint2& pairs) {
      const unsigned lane = fresh_lane_index();
      const uint32_t own = (8 * batch + lane / 4) * kLineBytes + lane % 4 * 4;
      const uint32_t at = swizzled(step_offset(n_rows, step) + own);
      *reinterpret_cast<uint32_t*>(column + at) = pairs.x;
      *reinterpret_cast<uint32_t*>(column + (at ^ 16)) = pairs.y;
    };
    constexpr int kSteps = Chunk::kCols / 16;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) put(step, x.steps[step].terms[0]);
#pragma unroll
    for (int i = 0; i < (Chunk::kScaled ? 2 * Chunk::kOctets : 0); ++i) {
      put(kSteps + i, x.group_sums.octets[i / 2].terms[i % 2]);
    }
  });
}

}  // namespace

void launch_matvec_stage(const Gpu& gpu, const MatvecPlan& plan, int n_segments, int most_chunks) {
  const dim3 blocks(ceil_div(most_chunks + 8, kWarps), ceil_div(plan.input.n_rows, 8), n_segments);
  launch<stage_rows>(gpu, {blocks, kWarps * 32}, plan, most_chunks);
}

}  // namespace llamarada::cuda
