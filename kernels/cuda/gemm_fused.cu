// The fused GEMM; see gemm_plan.h.
//
// Each of eight warps streams one tile's chunks through its ring, and decodes them into registers
// while the tensor cores multiply the steps before. A ninth has the copy engine fetch the rows.
#include "kernels/cuda/expand.cuh"
#include "kernels/cuda/gemm_plan.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/warpgroup.cuh"

#pragma nv_diag_suppress declared_but_not_referenced  // for other GPUs, the kernel is empty

namespace llamarada::cuda {
namespace {

// Registers are handed on by the warpgroup, so the fetching warp brings three idle ones.
constexpr int kThreads = kStageThreads + 128;
constexpr int kProductRows = 128;  // of one wgmma

// A block's walk through its tasks. Those that run at once cover a few runs and many bands, so
// that their rows stay in L2.
class Tasks {
 public:
  __device__ Tasks(const GemmPlan& plan, const Part& part)
      : plan_(plan), part_(part), index_(static_cast<int>(blockIdx.x) - part.first_block) {}

  __device__ bool has_one() const { return index_ < plan_.n_bands(part_) * plan_.n_runs; }
  __device__ void advance() { index_ += part_.n_blocks; }

  struct Task {
    int band, run;
  };

  __device__ Task current() const {
    constexpr int kRunsTogether = 8;
    const int in_sweep = kRunsTogether * plan_.n_bands(part_);
    const int first_run = index_ / in_sweep * kRunsTogether;
    const int n_runs = min(kRunsTogether, plan_.n_runs - first_run);
    return {plan_.first_band + index_ % in_sweep / n_runs, first_run + index_ % in_sweep % n_runs};
  }

 private:
  const GemmPlan& plan_;
  const Part& part_;
  int index_;
};

// The queue of panels. Each has a barrier that says it is full, and one that says it is free.
template <int kRows>
class Panels {
 public:
  static constexpr int kBytes = kRows * kLineBytes, kCount = GemmPlan::kPanelsBytes / kBytes;

  __device__ static void init() {
    for (int i = 0; i < kCount; ++i) {
      barrier_init(full(i), 1);
      barrier_init(free(i), kStageWarps);
    }
    fence_before_bulk_copies();
  }

  __device__ void fetch(const CUtensorMap& map, int first_col, int first_row) {
    const unsigned slot = count_ % kCount;
    barrier_wait(free(slot), (count_ / kCount + 1) % 2);
    tensor_copy(start() + slot * kBytes, &map, first_col, first_row, kBytes, full(slot));
    ++count_;
  }

  // Waits for the next panel, and returns its address.
  __device__ uint32_t take() {
    const unsigned slot = count_ % kCount;
    barrier_wait(full(slot), count_ / kCount % 2);
    ++count_;
    return start() + slot * kBytes;
  }

  // The last one taken has age 1.
  __device__ void release(int age) const {
    if (lane_index() == 0) barrier_arrive(free((count_ - age) % kCount));
  }

 private:
  __device__ static uint32_t start() { return shared_address(shared_memory()); }
  __device__ static uint32_t full(unsigned slot) {
    return start() + GemmPlan::kPanelsBytes + kStageWarps * Ring::kBarrierBytes + 16 * slot;
  }
  __device__ static uint32_t free(unsigned slot) { return full(slot) + 8; }

  unsigned count_ = 0;
};

// An escape is stored as zero, so its bits can be ORed into the fragments of a panel's steps.
__device__ inline void insert_escapes(uint4 (&a)[kPanelSteps], int first_step,
                                      const Bf12Chunk::Lane& lane, const EscapeRecord* overflow) {
  lane.for_each_escape(overflow, [&](int row, int col, float weight) {
    const bool is_own = row % 8 == quad_index() && col % 8 / 2 == lane_in_quad();
    if (col / kPanelCols != first_step / kPanelSteps) return;
    const int pair = is_own ? col / 8 * 2 + row / 8 - 4 * first_step : -1;
    const uint32_t bits = __float_as_uint(weight) >> (col % 2 == 0 ? 16 : 0);
#pragma unroll
    for (int i = 0; i < kPanelSteps; ++i) {
      const auto at = [&](int j) { return pair == 4 * i + j ? bits : 0; };
      a[i] = {a[i].x | at(0), a[i].y | at(1), a[i].z | at(2), a[i].w | at(3)};
    }
  });
}

// One of the eight warps.
template <int kRows>
class Multiplier {
 public:
  __device__ Multiplier(const GemmPlan& plan, const Part& part, int warp)
      : plan_(plan),
        part_(part),
        warp_(warp),
        ring_(shared_memory() + GemmPlan::kPanelsBytes + warp * Ring::kBarrierBytes,
              shared_memory() + GemmPlan::kRingsOffset + warp * plan.ring_bytes, plan.ring_bytes,
              part.chunk_bytes, evict_normal_policy()),
        to_push_(plan, part) {}

  __device__ __forceinline__ void run() {
    ring_.init();
    start_pushing();
#pragma unroll 1
    for (int slot = 0; slot < ring_.n_slots() && chunks_left_ > 0; ++slot, advance_pushing()) {
      ring_.push(next_chunk_, part_.chunk_bytes);
    }
    wait_for_previous_kernel();

    for (Tasks tasks(plan_, part_); tasks.has_one(); tasks.advance()) {
      Sums sums = {};
#pragma unroll
      for (auto& product : sums) pin(product);
      visit_chunk(part_.segment.layout, [&]<class Chunk>(std::type_identity<Chunk>) {
        if constexpr (Chunk::kCols >= kPanelCols) {
          int left = part_.segment.n_chunks;
#pragma unroll 1
          do {
            multiply<Chunk>(sums);
          } while (--left > 0);
#pragma unroll
          for (auto& product : sums) pin(product);
        }
      });
      const auto [band, run] = tasks.current();
      finish(sums, band * kBandTiles + warp_, run * kRows);
    }
  }

 private:
  using Sums = float4[kRows / kProductRows][kProductRows / 8];

  // A warp past the last tile repeats that one, and drops its sums.
  __device__ void start_pushing() {
    if (!to_push_.has_one()) return;
    const Segment& segment = part_.segment;
    const int64_t tile = min(to_push_.current().band * kBandTiles + warp_, segment.n_tiles() - 1);
    next_chunk_ = segment.chunks + tile * segment.n_chunks * part_.chunk_bytes;
    chunks_left_ = segment.n_chunks;
  }

  __device__ void advance_pushing() {
    next_chunk_ += part_.chunk_bytes;
    if (--chunks_left_ != 0) return;
    to_push_.advance();
    start_pushing();
  }

  // A panel's steps are decoded while those before them are multiplied. None stays under way from
  // one chunk to the next, as the compiler would keep its A through every other type's code. The
  // tensor cores have the other warpgroup's products to go on with.
  template <class Chunk>
  __device__ __forceinline__ void multiply(Sums& sums) {
    const typename Chunk::Lane lane(ring_.front<Chunk>());
    Expander<Chunk> expander(lane);
#pragma unroll
    for (int step = 0; step < Chunk::kCols / 16; step += kPanelSteps) {
      uint4 a[kPanelSteps];
#pragma unroll
      for (int i = 0; i < kPanelSteps; ++i) a[i] = expander.nearest(step + i);
      if constexpr (Chunk::kHasEscapes) insert_escapes(a, step, lane, part_.segment.overflow);
#pragma unroll
      for (uint4& fragment : a) pin(fragment);
      const uint32_t panel = panels_.take();
      begin_products();
#pragma unroll
      for (int i = 0; i < kPanelSteps; ++i) {
#pragma unroll
        for (int row = 0; row < kRows; row += kProductRows) {
          warpgroup_mma(sums[row / kProductRows], a[i], panel, row * kLineBytes + 32 * i, true);
        }
      }
      end_products();
      if (step == 0) continue;
      wait_for_products<1>();
      panels_.release(2);
    }
    ring_.pop_and_push(reinterpret_cast<const Chunk*>(next_chunk_), chunks_left_ > 0);
    advance_pushing();
    wait_for_products<0>();
    panels_.release(1);
  }

  // Calls `put(is_row, to, upper, lower)` for each of this lane's rows, with the sums of the tile's
  // rows g and g + 8. `to` points at the output's column `col`.
  template <class Value, class Put>
  __device__ __forceinline__ void for_each_row(const Sums& sums, int first_row, int col,
                                               const Put& put) const {
    const Activations& out = plan_.output.out;
    first_row += 2 * lane_in_quad();
    const int n_rows = plan_.n_rows - first_row;
    Value* first = out.row<Value>(first_row) + col;
#pragma unroll
    for (int row = 0; row < kRows; row += 8) {
      const float4& c = sums[row / kProductRows][row % kProductRows / 8];
      put(row < n_rows, first + int64_t{out.stride} * row, c.x, c.z);
      put(row + 1 < n_rows, first + int64_t{out.stride} * (row + 1), c.y, c.w);
    }
  }

  __device__ __forceinline__ void finish(const Sums& sums, int tile, int first_row) const {
    const GemmOutput& output = plan_.output;
    const Segment& segment = part_.segment;
    const int in_segment = tile * kTileRows + quad_index();
    if (in_segment >= segment.n_rows) return;
    const bool has_lower = in_segment + 8 < segment.n_rows;
    const int col = segment.first_row + in_segment;

    if (output.epilogue == Epilogue::kGate) {
      const auto put = [&](bool is_row, Bfloat16* to, float gate, float up) {
        store_if(is_row, to, activate(output.activation, gate) * up);
      };
      return for_each_row<Bfloat16>(sums, first_row, 8 * tile + quad_index(), put);
    }
    if (output.epilogue == Epilogue::kAdd) {
      // Each value is added to once, so timing plays no part. An atomic saves waiting for a load.
      const auto put = [&](bool is_row, float* to, float upper, float lower) {
        add_if(is_row, to, upper);
        add_if(is_row && has_lower, to + 8, lower);
      };
      return for_each_row<float>(sums, first_row, col, put);
    }
    float2 bias{};
    if (output.bias != nullptr) bias = {output.bias[col], has_lower ? output.bias[col + 8] : 0};
    const auto put = [&](bool is_row, auto* to, float upper, float lower) {
      store_if(is_row, to, upper + bias.x);
      store_if(is_row && has_lower, to + 8, lower + bias.y);
    };
    if (output.out.float32) return for_each_row<float>(sums, first_row, col, put);
    for_each_row<Bfloat16>(sums, first_row, col, put);
  }

  const GemmPlan& plan_;
  const Part& part_;
  int warp_;
  Ring ring_;
  Panels<kRows> panels_;
  Tasks to_push_;
  const std::byte* next_chunk_ = nullptr;
  int chunks_left_ = 0;  // of that task, to push
};

template <int kRows>
__device__ void fetch_rows(const GemmPlan& plan, const Part& part) {
  wait_for_previous_kernel();
  Panels<kRows> panels;
  for (Tasks tasks(plan, part); tasks.has_one(); tasks.advance()) {
    const int first_row = tasks.current().run * kRows;
#pragma unroll 1
    for (int col = 0; col < part.segment.n_chunks * part.chunk_cols; col += kPanelCols) {
      panels.fetch(plan.x, col, first_row);
    }
  }
}

template <int kRows>
__global__ void __launch_bounds__(kThreads, 1) gemm(const __grid_constant__ GemmPlan plan) {
  if constexpr (kHasWarpgroups) {
    release_next_kernel();
    const Part& part = part_of(plan.parts, static_cast<int>(blockIdx.x));
    if (threadIdx.x == 0) Panels<kRows>::init();
    __syncthreads();
    if (const int warp = warp_index(); warp < kStageWarps) {
      raise_registers<232>();
      Multiplier<kRows>(plan, part, warp).run();
    } else {
      lower_registers<40>();
      if (threadIdx.x == kStageThreads) fetch_rows<kRows>(plan, part);
    }
  }
}

}  // namespace

void launch_fused_gemm(const Gpu& gpu, const GemmPlan& plan, int run_rows) {
  const Grid grid{dim3(gpu.n_sms), kThreads, gpu.max_shared};
  run_rows == 128 ? launch<gemm<128>>(gpu, grid, plan) : launch<gemm<256>>(gpu, grid, plan);
}

}  // namespace llamarada::cuda
