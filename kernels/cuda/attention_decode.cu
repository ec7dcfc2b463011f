// Attention for decode rows.
//
// A block takes up to 16 queries that share a KV head, over one split of their context: the heads
// of a row, or of a few consecutive ones. Each warp streams its own tiles through its own ring,
// starting while the kernel before still runs. The warps' parts are merged, and the last block of
// a row's splits to end merges theirs.
//
// The step's own keys and values are not in the cache when the streaming starts. A block works out
// those that it needs, appends them, and puts them into its tiles as these arrive.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tasks.cuh"
#include "kernels/cuda/heads.cuh"
#include "kernels/cuda/later_weights.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pacer.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/softmax_merge.cuh"

namespace llamarada::cuda {
namespace {

struct Splits {
  int most = 1;
  float* parts = nullptr;        // SoftmaxPart [n_rows, n_heads, most]
  unsigned* arrivals = nullptr;  // [n_rows, n_heads]
  bool appended = false;         // the rows are in the cache already
};

// What is sent for while the kernel before runs.
struct EarlyLoads {
  int ring_bytes = 0, tile_ns = 0;  // of each warp
  LaterWeights weights;             // by blocks without a task
};

// The rows of the step that a task reads: its own, and any of its sequence before them.
struct FreshRows {
  int count;
  struct {
    int row, position;
  } list[kMaxCheckedRows];
};

struct alignas(16) Query {
  Span span;
  int row, head;
};

template <class Tile>
class Block {
 public:
  static constexpr int kDim = Tile::kDim;
  // The largest heads need twice the registers and ring of the others.
  static constexpr int kWarps = kDim > 128 ? 4 : 8;
  using Softmax = RunningSoftmax<Tile, 1, 1>;

  // Shared memory holds this, the rings, and the key and value of each fresh row.
  struct alignas(128) Shared {
    std::byte barriers[kWarps][Ring::kBarrierBytes], pacer[8];
    typename Softmax::Queries queries;
    Runs runs;    // these are here, as the softmax takes the registers
    int n_tasks;  // if every row had the most splits
    Task task;
    FreshRows fresh;
    Query asked[kQueriesInBlock];
    int32_t pages[kWarps][32];  // of each warp's next tiles
  };

  __device__ Block(const Attention& attention, const Splits& splits, const EarlyLoads& early)
      : attention_(attention),
        splits_(splits),
        early_(early),
        warp_(warp_index()),
        ring_(shared().barriers[warp_], ring_of(warp_), early.ring_bytes, sizeof(Tile),
              evict_first_policy()) {
    ring_.init();
  }

  __device__ void run() {
    const int most = plan().most_splits();
    const Runs runs(attention_, attention_.n_rows * plan().tasks_in_run() * most <= gridDim.x);
    if (threadIdx.x == 0) {
      shared().runs = runs;
      shared().n_tasks = runs.count * plan().tasks_in_run() * most;
    }
    Pacer::init(shared().pacer);
    if (const int idle = blockIdx.x - shared().n_tasks; idle >= 0) {
      constexpr int kPausing = kWarps - 1;
      return early_.weights.prefetch(make_pacer(), idle * kPausing + warp_,
                                     (gridDim.x - shared().n_tasks) * kPausing);
    }

    for (int index = blockIdx.x; index < shared().n_tasks; index += gridDim.x) {
      const Task task = plan().task_at(shared().runs, index);
      if (task.split >= task.n_splits) continue;
      if (threadIdx.x == 0) shared().task = task;
      if (const int i = threadIdx.x; i < kQueriesInBlock) {
        const int position = task.last_position + 1 - task.n_rows + i / task.n_heads;
        shared().asked[i] = {{attention_.first_visible(position), position},
                             task.first_row + i / task.n_heads,
                             task.first_head + i % task.n_heads};
      }
      if (warp_ == 1) list_fresh_rows(task);
      __syncthreads();
      run(shared().task, index + gridDim.x);
    }
  }

 private:
  __device__ static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  __device__ std::byte* ring_of(int warp) const {
    return shared_memory() + sizeof(Shared) + warp * early_.ring_bytes;
  }
  // A drained ring holds its warp's results.
  __device__ SoftmaxPart<kDim>* parts_of(int warp) const {
    return reinterpret_cast<SoftmaxPart<kDim>*>(ring_of(warp));
  }
  __device__ Head<kDim>& fresh_head(int entry, int half) const {
    return reinterpret_cast<Head<kDim>*>(ring_of(kWarps))[(2 * entry + half) * 32 + lane_index()];
  }
  __device__ Tile* tile_at(const Task& task, int tile) const {
    return key_tile<Tile>(attention_.cache, task.slot, task.kv_head, tile);
  }

  __device__ TaskPlan<kDim, kWarps> plan() const { return {attention_, splits_.most}; }
  __device__ Pacer make_pacer() const { return {shared().pacer, warp_ == kWarps - 1}; }

  __device__ bool appends(const Task& task) const {
    return !splits_.appended && task.split == task.n_splits - 1;
  }

  __device__ void list_fresh_rows(const Task& task) const {
    const int end = appends(task) ? attention_.n_rows : task.first_row + task.n_rows;
    int count = 0;
#pragma unroll 1
    for (int first = appends(task) ? 0 : task.first_row; first < end; first += 32) {
      const int index = first + lane_index();
      const Row row = attention_.rows[min(index, end - 1)];
      const bool wanted =
          index < end && row.slot == task.slot && row.position <= task.last_position;
      const uint32_t all = __ballot_sync(kAllLanes, wanted);
      const int entry = count + __popc(all & ((1U << lane_index()) - 1));
      if (wanted) shared().fresh.list[entry] = {index, row.position};
      count += __popc(all);
    }
    if (lane_index() == 0) shared().fresh.count = count;
  }

  __device__ void run(const Task& task, int next_index) {
    n_pushed_ = 0;
    push_next(task);
    // The warps share out the rows, and those of a row its heads.
    const int n_sharing = max(kWarps / shared().fresh.count, 1);
#pragma unroll 1
    for (int entry = warp_ / n_sharing; entry < max(shared().fresh.count, kWarps);
         entry += kWarps) {
      read_heads(task, entry, warp_ % n_sharing, n_sharing);
    }
    __syncthreads();
    attend(task);
    if (next_index < shared().n_tasks) prefetch_start(plan().task_at(shared().runs, next_index));
    __syncthreads();
    write_out(task);
    fence_before_bulk_copies();
    __syncthreads();
  }

  // Keys and values of this warp's tiles, in turn. The copy waits for its page's number, and so for
  // all the loads from its slot, which were queued before.
  __device__ bool push_next(const Task& task) {
    const int tile = task.first_tile + warp_ + n_pushed_ / 2 * kWarps;
    if (tile >= task.end_tile) return false;
    int32_t* pages = shared().pages[warp_];
    if (n_pushed_ % 64 == 0) {
      const int lane = static_cast<int>(fresh_lane_index());
      pages[lane] =
          page_of(attention_.cache, task.slot, min(tile + lane * kWarps, task.end_tile - 1));
      __syncwarp();
    }
    const int32_t page = pages[n_pushed_ / 2 % 32];
    ring_.push(key_tile_in<Tile>(attention_.cache, page, task.kv_head, tile) +
               n_pushed_ % 2 * kTilesInPage);
    ++n_pushed_;
    return true;
  }

  __device__ void fill_until_ready(const Task& task) {
    Pacer pacer = make_pacer();
    while (n_pushed_ < ring_.n_slots() && push_next(task)) pacer.pause(early_.tile_ns);
    pacer.wait();
  }

  // Memory would idle until the block has started that task.
  __device__ void prefetch_start(const Task& task) const {
    const int tile = task.first_tile + warp_;
    if (task.split >= task.n_splits || tile >= task.end_tile || lane_index() >= 2) return;
    prefetch_to_l2(tile_at(task, tile) + lane_index() * kTilesInPage, sizeof(Tile));
  }

  // A fresh row's heads are its queries, if they are the task's, and then its key and value. This
  // takes every `step`-th from `first`. Each warp's first call waits for the kernel before, even
  // if its entry is past the list's end.
  __device__ void read_heads(const Task& task, int entry, int first, int step) {
    constexpr int kInFlight = 3;
    const auto [row, position] = shared().fresh.list[min(entry, shared().fresh.count - 1)];
    const int own_row = row - task.first_row;
    const int n_queries = own_row >= 0 && own_row < task.n_rows ? task.n_heads : 0;
    const int end = entry < shared().fresh.count ? n_queries + (appends(task) ? 2 : 0) : 0;
    const auto kind_of = [&](int i) { return static_cast<HeadKind>(max(i - n_queries + 1, 0)); };
    const HeadReader<kDim> reader(attention_, row);
    Tile* tiles = tile_at(task, position / kTilePositions);
    if (entry < kWarps) fill_until_ready(task);
#pragma unroll 1
    for (; first < end; first += kInFlight * step) {
      typename HeadReader<kDim>::Raw raw[kInFlight] = {};
#pragma unroll
      for (int turn = 0, i = first; turn < kInFlight; ++turn, i += step) {
        if (i < end)
          raw[turn] = reader.load(kind_of(i), i < n_queries ? task.first_head + i : task.kv_head);
      }
#pragma unroll
      for (int turn = 0, i = first; turn < kInFlight; ++turn, i += step) {
        if (i >= end) break;
        const Head<kDim> head = reader.norm_and_turn(kind_of(i), raw[turn]);
        if (const int half = i - n_queries; half >= 0) {
          fresh_head(entry, half) = head;
          tiles[half * kTilesInPage].store(static_cast<KvHalf>(half), position % kTilePositions,
                                           head);
        } else {
          shared().queries.store(own_row * task.n_heads + i, head);
        }
      }
    }
  }

  // Fresh rows lie in the last two tiles.
  __device__ const Tile& next_tile(const Task& task, int tile, KvHalf half) const {
    Tile& arrived = ring_.front<Tile>();
    if (!appends(task) || tile < task.end_tile - 2) return arrived;
#pragma unroll 1
    for (int entry = 0; entry < shared().fresh.count; ++entry) {
      const unsigned in_tile = shared().fresh.list[entry].position - tile * kTilePositions;
      if (in_tile >= kTilePositions) continue;
      arrived.store(half, static_cast<int>(in_tile), fresh_head(entry, static_cast<int>(half)));
    }
    __syncwarp();
    return arrived;
  }

  __device__ void release_tile(const Task& task) {
    ring_.pop();
    __syncwarp();
    push_next(task);
  }

  __device__ void attend(const Task& task) {
    Softmax softmax;
    for (int tile = task.first_tile + warp_; tile < task.end_tile; tile += kWarps) {
      const int position = tile * kTilePositions;
      softmax.score(&shared().queries, &next_tile(task, tile, KvHalf::kKeys));
      release_tile(task);
      softmax.mask(position, [](int query) { return shared().asked[query].span; });
      softmax.weigh(attention_.scale);
      softmax.accumulate(&next_tile(task, tile, KvHalf::kValues),
                         task.last_position + 1 - position);
      release_tile(task);
    }
    softmax.finish();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (quad_index() + 8 * half >= task.n_queries) continue;
      SoftmaxPart<kDim>& part = parts_of(warp_)[quad_index() + 8 * half];
#pragma unroll
      for (int i = 0; i < kDim / 8; ++i) {
        const float4& sum = softmax.sums[0][i];
        *reinterpret_cast<float2*>(part.sums + 8 * i + 2 * lane_in_quad()) =
            half == 0 ? float2{sum.x, sum.y} : float2{sum.z, sum.w};
      }
      if (lane_in_quad() != 0) continue;
      part.largest = half == 0 ? softmax.largest[0].x : softmax.largest[0].y;
      part.total = half == 0 ? softmax.total[0].x : softmax.total[0].y;
    }
  }

  __device__ void write_out(const Task& task) const {
    const auto for_each_slice = [&](const auto& visit) {
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < task.n_queries * (kDim / 2); i += kWarps * 32) {
        visit(i / (kDim / 2), i % (kDim / 2) * 2);
      }
    };
    const auto index_of = [&](int query) {
      return shared().asked[query].row * attention_.n_heads + shared().asked[query].head;
    };
    const auto split_parts = [&](int query) {
      return reinterpret_cast<SoftmaxPart<kDim>*>(splits_.parts) + index_of(query) * splits_.most;
    };

    for_each_slice([&](int query, int dim) {
      const Slice slice = merge<kWarps>(
          kWarps, dim, [&](int warp) -> const SoftmaxPart<kDim>& { return parts_of(warp)[query]; });
      if (task.n_splits == 1) return write_slice(query, dim, slice);
      SoftmaxPart<kDim>& part = split_parts(query)[task.split];
      *reinterpret_cast<float2*>(part.sums + dim) = slice.sums;
      if (dim != 0) return;
      part.largest = slice.largest;
      part.total = slice.total;
    });
    if (task.n_splits == 1 || !is_last_to_arrive(splits_.arrivals + index_of(0), task.n_splits))
      return;
    for_each_slice([&](int query, int dim) {
      const SoftmaxPart<kDim>* parts = split_parts(query);
      write_slice(query, dim,
                  merge<16>(task.n_splits, dim,
                            [&](int split) -> const SoftmaxPart<kDim>& { return parts[split]; }));
    });
  }

  __device__ void write_slice(int query, int dim, const Slice& slice) const {
    const int head_dim = attention_.cache.head_dim;
    if (dim >= head_dim) return;
    store(attention_.out, shared().asked[query].row, shared().asked[query].head * head_dim + dim,
          float2{__fdividef(slice.sums.x, slice.total), __fdividef(slice.sums.y, slice.total)});
  }

  const Attention& attention_;
  const Splits& splits_;
  const EarlyLoads& early_;
  int warp_;
  Ring ring_;
  int n_pushed_ = 0;
};

// Three terms to a float32 take more registers than half an SM has.
template <class Tile>
constexpr int kBlocksOnSm = sizeof(typename Tile::Query) == 4 ? 1 : kStagesOnSm;

template <class Tile>
__global__ void __launch_bounds__(Block<Tile>::kWarps * 32, kBlocksOnSm<Tile>)
    attend_rows(const __grid_constant__ Attention attention, const __grid_constant__ Splits splits,
                const __grid_constant__ EarlyLoads early) {
  release_next_kernel();
  Block<Tile>(attention, splits, early).run();
  wait_for_previous_kernel();
}

void launch_rows(const Gpu& gpu, const Attention& attention, const SplitScratch& scratch,
                 const Matrix* wqkv, bool appended) {
  const Splits splits{scratch.max_splits, scratch.parts.get(), scratch.arrivals.get(), appended};
  visit_tile(attention.cache, [&]<class Tile>(std::type_identity<Tile>) {
    constexpr int kWarps = Block<Tile>::kWarps;
    const int n_fresh = std::min(attention.n_rows, kMaxCheckedRows);
    const auto for_rings =
        static_cast<int>(gpu.stage_shared - sizeof(typename Block<Tile>::Shared) -
                         sizeof(Head<Tile::kDim>) * 2 * 32 * n_fresh);
    // Beyond eight rows, the matvec cannot wait in the other half of an SM.
    const bool fills_sm = attention.n_rows > 8 && gpu.stage_shared < gpu.max_shared;
    const EarlyLoads early{for_rings / kWarps / 16 * 16,
                           gpu.ns_for_each_warp(sizeof(Tile)) * kWarps / kStageWarps,
                           wqkv != nullptr ? LaterWeights(gpu, *wqkv) : LaterWeights()};
    launch<attend_rows<Tile>>(
        gpu, {dim3(fills_sm ? 2 * gpu.n_sms : gpu.n_sms), kWarps * 32, gpu.stage_shared}, attention,
        splits, early);
  });
}

}  // namespace

SplitScratch::SplitScratch(const Gpu& gpu, int max_rows, int n_heads, int n_kv_heads, int head_dim)
    // Enough for one row to fill the GPU; beyond 32, merging takes longer than splitting saves.
    : max_splits(std::clamp(
          gpu.n_sms / (n_kv_heads * ceil_div(n_heads / n_kv_heads, kQueriesInBlock)), 1, 32)),
      parts(device_array<float>(int64_t{max_rows} * n_heads * max_splits *
                                (padded_head_dim(head_dim) + 4))),
      arrivals(gpu.zeros<unsigned>(max_rows * n_heads)) {}

void attend_decode(const Gpu& gpu, const Attention& attention, const SplitScratch& scratch,
                   const Matrix* wqkv) {
  launch_rows(gpu, attention, scratch, wqkv, false);
}

void attend_appended(const Gpu& gpu, const Attention& attention) {
  launch_rows(in_order(gpu), attention, {}, nullptr, true);
}

}  // namespace llamarada::cuda
