// The matvec for 9 to 64 rows; see matvec_plan.h.
//
// That many rows fit in no warp's registers, and to read them all costs a block more than its
// weights do. So a block takes a band of tiles, one for each warp, and its warps share each column
// of the rows in shared memory. The unit of work is one way of one band, which lets a matrix of few
// tiles fill the GPU. Of the blocks that share a band, the last to end adds their ways in order.
#include "kernels/cuda/chunk_product.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matvec_epilogue.cuh"
#include "kernels/cuda/matvec_plan.h"
#include "kernels/cuda/ring.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kBatches = MatvecPlan::kMaxRows / 8;
static_assert(kBatches == kStageWarps, "each warp stages a batch");

// Only Hopper's code has the registers to keep a chunk decoded while the batches pass in pairs.
#if __CUDA_ARCH__ == 900
constexpr bool kDecodesOnce = true;
#else
constexpr bool kDecodesOnce = false;
#endif
constexpr int kBatchesAtOnce = kDecodesOnce ? kRowsAtOnce / 8 : 1;

// A tile's C fragment for each batch of eight rows.
struct TileSums {
  float4 batches[kBatches] = {};

  __device__ void add(const TileSums& other) {
#pragma unroll
    for (int i = 0; i < kBatches; ++i) batches[i] = batches[i] + other.batches[i];
  }
};

// A segment's units, [band, way], in even runs for its blocks. Each of n_blocks has at least one.
struct Units {
  unsigned count, n_blocks;

  __device__ explicit Units(const SegmentPlan& part)
      : count(ceil_div(part.segment.n_tiles(), kStageWarps) * part.ways),
        n_blocks(min(count, part.n_blocks)) {}

  __device__ int first_of(unsigned block) const { return block * count / n_blocks; }
  __device__ int block_of(unsigned unit) const { return ((unit + 1) * n_blocks - 1) / count; }
};

// A column of chunks, on a block's walk through its units.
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

// A column's rows in shared memory, ready to be multiplied; see staged_pitch.
template <class Chunk>
struct StagedRows {
  std::byte* first;

  __device__ Bfloat16* operator()(int row) const {
    return reinterpret_cast<Bfloat16*>(first + row * staged_pitch(Chunk::kCols));
  }
  __device__ StagedRows from(int row) const { return {first + row * staged_pitch(Chunk::kCols)}; }

  // Prepares the first eight, in place.
  __device__ void prepare() const {
    RowColumns<Chunk, Bfloat16, 1> x;
    x.load(*this);
    x.prepare();
    for_each_fragment(x, [](uint2& held, uint2& staged) { staged = held; });
  }

  __device__ auto columns() const {
    RowColumns<Chunk, Bfloat16, kBatchesAtOnce> x;
    for_each_fragment(x, [](uint2& held, uint2& staged) { held = staged; });
    return x;
  }

  template <int kCount, class Visit>
  __device__ void for_each_fragment(RowColumns<Chunk, Bfloat16, kCount>& x,
                                    const Visit& visit) const {
    constexpr int kSteps = Chunk::kCols / 16;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      uint2* own = reinterpret_cast<uint2*>((*this)(8 * i + quad_index())) + lane_in_quad();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) visit(x.steps[i][step].terms[0], own[4 * step]);
#pragma unroll
      for (int j = 0; j < (Chunk::kScaled ? 2 * Chunk::kOctets : 0); ++j) {
        visit(x.group_sums[i].octets[j / 2].terms[j % 2], own[4 * (kSteps + j)]);
      }
    }
  }
};

class Block {
 public:
  __device__ Block(const MatvecPlan& plan, const SegmentPlan& part, int first_unit, int end_unit)
      : plan_(plan),
        part_(part),
        first_unit_(first_unit),
        end_unit_(end_unit),
        warp_(warp_index()),
        n_rows_(round_up(plan.input.n_rows, kRowsAtOnce)),
        ring_(shared_memory() + warp_ * Ring::kBarrierBytes,
              shared_memory() + plan.rings_offset + warp_ * plan.ring_bytes, plan.ring_bytes,
              part.chunk_bytes, evict_first_policy()),
        now_{first_unit, first_unit & (part.ways - 1)},
        to_stage_(now_),
        to_push_(now_) {}

  // As a call, this or multiply_unit would put the block in local memory.
  __device__ __forceinline__ void run() {
    ring_.init();
#pragma unroll 1
    for (int slot = 0; slot < ring_.n_slots() && to_push_.unit < end_unit_; ++slot) {
      ring_.push(next_chunk(), part_.chunk_bytes);
      to_push_.advance(part_);
    }
    wait_for_previous_kernel();
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) fetch_rows(stage);
    share_norms<kBatches>(plan_, warp_);

    TileSums total;
    while (now_.unit < end_unit_) {
      const Column start = now_;
      total.add(multiply_unit());
      end_unit(start, total);
    }
  }

 private:
  __device__ int tile_of(const Column& column) const {
    return column.band(part_) * kStageWarps + warp_;
  }

  // A warp past the last tile repeats that one, and drops its sums.
  __device__ const std::byte* next_chunk() const {
    const Segment& segment = part_.segment;
    const unsigned tile = min(tile_of(to_push_), segment.n_tiles() - 1);
    return segment.chunks + uint64_t{tile * segment.n_chunks + to_push_.chunk} * part_.chunk_bytes;
  }

  __device__ std::byte* staged_row(int stage, int row) const {
    return shared_memory() + MatvecPlan::kTablesOffset +
           (stage * n_rows_ + row) * staged_pitch(part_.chunk_cols);
  }

  // Starts copying this warp's batch of the next column. Rows past the step's keep whatever is
  // there, which reaches only their own columns of C.
  __device__ void fetch_rows(int stage) {
    const Activations& x = plan_.input.x;
    const int col = 8 * static_cast<int>(fresh_lane_index());
    const int n_rows = plan_.input.n_rows - 8 * warp_;
    if (to_stage_.unit < end_unit_ && n_rows > 0 && col < part_.chunk_cols) {
      const Bfloat16* from = reinterpret_cast<const Bfloat16*>(x.data) +
                             (8 * warp_ * x.stride + to_stage_.chunk * part_.chunk_cols + col);
      uint32_t to = shared_address(staged_row(stage, 8 * warp_)) + 2 * col;
#pragma unroll
      for (int i = 0; i < 8; ++i, from += x.stride, to += staged_pitch(part_.chunk_cols)) {
        if (i < n_rows) async_copy_16(to, from);
      }
    }
    end_group_of_copies();
    to_stage_.advance(part_);
  }

  __device__ __forceinline__ TileSums multiply_unit() {
    TileSums sums;
    visit_chunk(part_.segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
      const int unit = now_.unit;
#pragma unroll 1
      for (; now_.unit == unit; now_.advance(part_)) multiply_column<Chunk>(sums);
    });
    return sums;
  }

  template <class Chunk>
  __device__ void multiply_column(TileSums& sums) {
    const StagedRows<Chunk> rows{staged_row(stage_, 0)};
    wait_for_groups_of_copies<kStages - 2>();
    if constexpr (Chunk::kScaled) {
      __syncwarp();
      if (8 * warp_ < n_rows_) rows.from(8 * warp_).prepare();
    }
    __syncthreads();  // these rows are ready, and all are done with those before
    fetch_rows(stage_ == 0 ? kStages - 1 : stage_ - 1);
    stage_ = stage_ == kStages - 1 ? 0 : stage_ + 1;

    using Lane = typename Chunk::Lane;
    const Lane first(ring_.front<Chunk>());
#pragma unroll
    for (int row = 0; row < MatvecPlan::kMaxRows; row += 8 * kBatchesAtOnce) {
      if (row > 0 && row >= n_rows_) break;
      const Lane lane = kDecodesOnce || row == 0 ? first : Lane(ring_.front<Chunk>());
      float4 products[kBatchesAtOnce] = {};
      rows.from(row).columns().multiply(products, lane);
      if constexpr (Chunk::kHasEscapes) {
        add_escapes(products, lane, part_.segment.overflow, rows.from(row));
      }
#pragma unroll
      for (int i = 0; i < kBatchesAtOnce; ++i) {
        sums.batches[row / 8 + i] = sums.batches[row / 8 + i] + products[i];
      }
    }
    ring_.pop_and_push(reinterpret_cast<const Chunk*>(next_chunk()), to_push_.unit < end_unit_);
    to_push_.advance(part_);
  }

  // The block with a band's first way leads it, and carries `total` on through its ways. Any other
  // must hand over each of its ways apart, in the leader's scratch.
  __device__ void end_unit(const Column& column, TileSums& total) const {
    const int way = column.way(part_);
    const int band_unit = column.unit - way;
    const bool leads = band_unit >= first_unit_;
    const bool ends_band = way == part_.ways - 1;
    const bool leaves_band = ends_band || column.unit == end_unit_ - 1;
    if (leads && !leaves_band) return;

    bool is_whole = leads && ends_band;
    if (!is_whole) {
      const Units units(part_);
      const int leader = units.block_of(band_unit);
      const int n_sharing = units.block_of(band_unit + part_.ways - 1) - leader + 1;
      float4* handed = way_sums(leader, way);
#pragma unroll
      for (int i = 0; i < kBatches; ++i) {
        if (8 * i < n_rows_) handed[32 * i] = total.batches[i];
      }
      is_whole =
          leaves_band && is_last_to_arrive(plan_.arrivals + part_.first_block + leader, n_sharing);
      if (is_whole) total = add_ways(leader, units.first_of(leader + 1) - 1 - band_unit);
    }
    if (is_whole && tile_of(column) < part_.segment.n_tiles()) finish_tile(tile_of(column), total);
    total = {};
  }

  // This lane's part of the first batch.
  __device__ float4* way_sums(int leader, int way) const {
    const int slot = ((part_.first_block + leader) * kStageWarps + way) * kStageWarps + warp_;
    return plan_.way_sums + slot * kBatches * 32 + fresh_lane_index();
  }

  // From the leader's last way on.
  __device__ TileSums add_ways(int leader, int first_way) const {
    constexpr int kWaysInFlight = 4;
    TileSums total;
#pragma unroll 1
    for (int way = first_way; way < part_.ways; way += kWaysInFlight) {
      TileSums loaded[kWaysInFlight];
#pragma unroll
      for (int i = 0; i < kWaysInFlight * kBatches; ++i) {
        if (way + i / kBatches < part_.ways && i % kBatches * 8 < n_rows_) {
          loaded[i / kBatches].batches[i % kBatches] =
              __ldcg(way_sums(leader, way + i / kBatches) + i % kBatches * 32);
        }
      }
#pragma unroll
      for (const TileSums& sums : loaded) total.add(sums);
    }
    return total;
  }

  __device__ void finish_tile(int tile, TileSums total) const {
    const int lane = static_cast<int>(fresh_lane_index());
    const int first_row = lane % 4 * 2;
    const Output first{tile, lane / 4, first_row, plan_.input.n_rows - first_row};
    float2 vector{};
    if (plan_.vector != nullptr) {
      first.for_each_col(part_.segment, vector,
                         [&](int col, float& to) { to = plan_.vector[col]; });
    }
    float2 residuals[kBatches][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kBatches; ++i) {
      const Output output = first.next_row(i / 2 * 8 + i % 2);
      if (!output.has_residual(plan_)) continue;
      residuals[i / 2][i % 2] = {output.residual(plan_)[0], output.residual(plan_)[8]};
    }

    // The batches move up in their registers, so that this loop can stay rolled and small.
#pragma unroll 1
    for (int row = 0; row < plan_.input.n_rows; row += 8) {
      const float4 sums = total.batches[0];
      finish(plan_, part_.segment, first.next_row(row), {sums.x, sums.z}, vector, residuals[0][0]);
      finish(plan_, part_.segment, first.next_row(row + 1), {sums.y, sums.w}, vector,
             residuals[0][1]);
#pragma unroll
      for (int i = 1; i < kBatches; ++i) {
        total.batches[i - 1] = total.batches[i];
        residuals[i - 1][0] = residuals[i][0];
        residuals[i - 1][1] = residuals[i][1];
      }
    }
  }

  const MatvecPlan& plan_;
  const SegmentPlan& part_;
  int first_unit_, end_unit_, warp_;
  int n_rows_;  // rounded up to kRowsAtOnce
  Ring ring_;
  Column now_, to_stage_, to_push_;
  int stage_ = 0;  // that holds the rows of now_
};

__global__ void __launch_bounds__(kStageThreads, 1)
    wide_matvec(const __grid_constant__ MatvecPlan plan) {
  release_next_kernel();
  const SegmentPlan& part = plan.segment_of(static_cast<int>(blockIdx.x));
  const Units units(part);
  const unsigned block = blockIdx.x - part.first_block;
  if (block >= units.n_blocks) return wait_for_previous_kernel();
  Block(plan, part, units.first_of(block), units.first_of(block + 1)).run();
}

}  // namespace

void launch_wide_matvec(const Gpu& gpu, const MatvecPlan& plan) {
  launch<wide_matvec>(gpu, {dim3(gpu.n_sms), kStageThreads, plan.shared_bytes}, plan);
}

}  // namespace llamarada::cuda
