// The products of the matvec for many rows; see matvec_plan.h. matvec_stage.cu comes before it, and
// matvec_finish.cu after, unless this kernel has the epilogue too.
//
// That many rows fit in no warp's registers, and to read them all costs a block more than its
// weights do. So a block takes a band of tiles, one for each warp, and its warps share each column
// of the rows in shared memory. The unit of work is one way of one band, which lets a matrix of few
// tiles fill the GPU.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_epilogue.cuh"
#include "kernels/cuda/matvec_plan.h"
#include "kernels/cuda/pacer.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/staged_product.cuh"

namespace llamarada::cuda {
namespace {

// A column of chunks, on a block's walk through its units, [band, way].
struct Column {
  int unit, chunk;

  __device__ int band(const SegmentPlan& part) const { return unit >> part.way_bits; }
  __device__ int way(const SegmentPlan& part) const { return unit & (part.ways - 1); }

  __device__ void advance(const SegmentPlan& part) {
    chunk += part.ways;
    if (chunk < part.segment.n_chunks) return;
    ++unit;
    chunk = way(part);
  }
};

template <int kRows>
class Block {
 public:
  __device__ Block(const MatvecPlan& plan, const SegmentPlan& part, int first_unit, int end_unit)
      : plan_(plan),
        part_(part),
        end_unit_(end_unit),
        warp_(warp_index()),
        ring_(shared_memory() + warp_ * Ring::kBarrierBytes,
              shared_memory() + plan.rings_offset + warp_ * plan.ring_bytes, plan.ring_bytes,
              part.chunk_bytes, evict_first_policy()),
        stages_(shared_memory() + MatvecPlan::kStagesOffset, shared_memory() + stages_offset(kRows),
                plan.rings_offset - stages_offset(kRows), staged_bytes(kRows, part.chunk_cols),
                evict_normal_policy()),
        now_{first_unit, first_unit & (part.ways - 1)},
        to_stage_(now_),
        to_push_(now_) {}

  // As a call, this or multiply_unit would put the block in local memory.
  __device__ __forceinline__ void run() {
    ring_.init();
    if (warp_ == 0) stages_.init();
    std::byte* barrier = shared_memory() + MatvecPlan::kPacerOffset;
    Pacer::init(barrier);
    Pacer pacer(barrier, warp_ == kStageWarps - 1);
#pragma unroll 1
    for (int slot = 0; slot < ring_.n_slots() && to_push_.unit < end_unit_; ++slot) {
      if (slot > 0) pacer.pause(part_.chunk_ns);
      ring_.push(next_chunk(), part_.chunk_bytes);
      to_push_.advance(part_);
    }
    pacer.wait();
    release_next_kernel();  // only now, as matvec_finish.cu reads the norms before its wait
    const int stage_bytes = staged_bytes(kRows, part_.chunk_cols);
#pragma unroll 1
    for (int slot = 0; slot < stages_.n_slots() && to_stage_.unit < end_unit_; ++slot) {
      if (warp_ == 0) stages_.push(part_.staged + to_stage_.chunk * stage_bytes, stage_bytes);
      to_stage_.advance(part_);
    }
    if (plan_.wide_finishes) {
      load_norms(plan_);
      __syncthreads();
    }

    while (now_.unit < end_unit_) {
      const Column start = now_;
      Sums sums = {};
      multiply_unit(sums);
      end_unit(start, sums);
    }
  }

 private:
  using Sums = float4[kRows / 8];  // a tile's C fragment for each batch of eight rows

  __device__ int tile_of(const Column& column) const {
    return column.band(part_) * kBandTiles + warp_;
  }

  // A warp past the last tile repeats that one, and drops its sums.
  __device__ const std::byte* next_chunk() const {
    const Segment& segment = part_.segment;
    const unsigned tile = min(tile_of(to_push_), segment.n_tiles() - 1);
    return segment.chunks + uint64_t{tile * segment.n_chunks + to_push_.chunk} * part_.chunk_bytes;
  }

  __device__ __forceinline__ void multiply_unit(Sums& sums) {
    visit_chunk(part_.segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
      const int unit = now_.unit;
#pragma unroll 1
      for (; now_.unit == unit; now_.advance(part_)) multiply_column<Chunk>(sums);
    });
  }

  template <class Chunk>
  __device__ __forceinline__ void multiply_column(Sums& sums) {
    using Rows = StagedRows<Chunk, kRows>;
    const typename Chunk::Lane lane(ring_.front<Chunk>());
    const Rows& rows = stages_.front<Rows>();
    rows.multiply(sums, lane);
    if constexpr (Chunk::kHasEscapes) add_escapes(sums, lane, part_.segment.overflow, rows);
    release_slot(warp_ == 0, 1 + stages_.oldest_slot(), kStageThreads);
    stages_.pop_and_push(reinterpret_cast<const Rows*>(part_.staged) + to_stage_.chunk,
                         warp_ == 0 && to_stage_.unit < end_unit_);
    to_stage_.advance(part_);
    ring_.pop_and_push(reinterpret_cast<const Chunk*>(next_chunk()), to_push_.unit < end_unit_);
    to_push_.advance(part_);
  }

  // A block with all the ways of a band adds them itself, in shared memory.
  __device__ void end_unit(const Column& column, Sums& sums) const {
    const unsigned lane = fresh_lane_index();
    const int way = column.way(part_);
    const bool adds = part_.sums_each == 1;
    float4* total = reinterpret_cast<float4*>(shared_memory() + MatvecPlan::kTablesOffset) +
                    (warp_ * kRows / 8 * 32 + lane);
    if (adds && way > 0) {
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) sums[i] = total[32 * i] + sums[i];
    }
    const bool is_last = way == part_.ways - 1;
    const int tile = tile_of(column);
    if (adds && (!is_last || plan_.wide_finishes)) {
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) total[32 * i] = sums[i];
      if (is_last && tile < part_.segment.n_tiles()) finish_tile(tile, total, lane);
    } else if (tile < part_.segment.n_tiles()) {
      float4* to = plan_.way_sums_of(part_, tile, adds ? 0 : way) + lane;
#pragma unroll
      for (int i = 0; i < kRows / 8; ++i) {
        if (8 * i < plan_.input.n_rows) to[32 * i] = sums[i];
      }
    }
  }

  __device__ void finish_tile(int tile, const float4* total, unsigned lane) const {
    const int row = static_cast<int>(lane % 4 * 2);
    Output output{tile, static_cast<int>(lane / 4), row, plan_.input.n_rows - row};
    const float2 bias = output.vector(plan_, part_.segment);
#pragma unroll 2
    for (int i = 0; i < kRows / 8; ++i, output = output.next_row(8)) {
      const float4 c = total[32 * i];
      finish(plan_, part_.segment, output, {c.x, c.z}, bias, {});
      finish(plan_, part_.segment, output.next_row(1), {c.y, c.w}, bias, {});
    }
  }

  const MatvecPlan& plan_;
  const SegmentPlan& part_;
  int end_unit_, warp_;
  Ring ring_;    // this warp's chunks
  Ring stages_;  // the block's rows, which the first warp pushes
  Column now_, to_stage_, to_push_;
};

template <int kRows>
__global__ void __maxnreg__(kWideRegisters) wide_matvec(const __grid_constant__ MatvecPlan plan) {
  const SegmentPlan& part = part_of(plan.segments, static_cast<int>(blockIdx.x));
  const unsigned n_sums = part.segment.n_bands() * part.sums_each;
  const int ways_in_sum = part.sums_each > 1 ? 1 : part.ways;
  const auto first_unit = [&](unsigned block) {
    return __shfl_sync(kAllLanes, (block - part.first_block) * n_sums / part.n_blocks, 0) *
           ways_in_sum;
  };
  if constexpr (kRows <= most_wide_rows(kHasWarpgroups)) {
    Block<kRows>(plan, part, first_unit(blockIdx.x), first_unit(blockIdx.x + 1)).run();
  }
}

}  // namespace

void launch_wide_matvec(const Gpu& gpu, const MatvecPlan& plan) {
  const Grid grid{dim3(gpu.n_sms), kStageThreads, plan.shared_bytes};
  switch (staged_rows(plan.input.n_rows)) {
    case 16:
      return launch<wide_matvec<16>>(gpu, grid, plan);
    case 32:
      return launch<wide_matvec<32>>(gpu, grid, plan);
    default:
      return launch<wide_matvec<64>>(gpu, grid, plan);
  }
}

}  // namespace llamarada::cuda
