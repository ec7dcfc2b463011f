// Attention for decode rows.
//
// A block takes up to 16 heads that share a KV head, over one split of a row's context. Each warp
// streams its own tiles through its own ring, starting while the Q/K/V product still runs. The
// warps' parts are merged, and the last block of a row's splits to end merges theirs.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/heads.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/softmax.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kHeadsInBlock = 16;

struct Splits {
  int most = 1;
  float* parts = nullptr;        // Part [n_rows, n_heads, most]
  unsigned* arrivals = nullptr;  // [n_rows, n_heads]
  bool appended = false;         // the kernel before has put the rows in the cache
};

// A softmax over some of a head's positions, in the terms of RunningSoftmax.
template <int kDim>
struct alignas(16) Part {
  float sums[kDim];
  float largest, total;
};

// The same for two dimensions, in registers.
struct Slice {
  float2 sums{};
  float largest = -INFINITY, total = 0;
};

// Merges `part_at(0)` to `part_at(count - 1)`, with kBatch loads in flight.
template <int kBatch, class PartAt>
__device__ Slice merge(int count, int dim, const PartAt& part_at) {
  Slice merged;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    Slice slices[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= count) continue;
      const auto& part = part_at(first + i);
      slices[i] = {*reinterpret_cast<const float2*>(part.sums + dim), part.largest, part.total};
    }
    Slice sum{.largest = merged.largest};
#pragma unroll
    for (const Slice& slice : slices) sum.largest = fmaxf(sum.largest, slice.largest);
    const auto add = [&](const Slice& slice) {
      const float weight = weight_of(slice.largest, sum.largest);
      sum.sums = {fmaf(weight, slice.sums.x, sum.sums.x), fmaf(weight, slice.sums.y, sum.sums.y)};
      sum.total = fmaf(weight, slice.total, sum.total);
    };
    add(merged);
#pragma unroll
    for (const Slice& slice : slices) add(slice);
    merged = sum;
  }
  return merged;
}

// One block's work. It follows from the row's position alone, and so do the result's bits.
struct Task {
  int row_index, kv_head, first_head, n_heads;
  Row row;
  int split, n_splits, first_tile, end_tile;
};

template <class Tile>
class Block {
 public:
  static constexpr int kDim = Tile::kDim;
  // The largest heads need twice the registers and ring of the others.
  static constexpr int kWarps = kDim > 128 ? 4 : 8;
  // A second split costs a trip through global memory, about as long as this many tiles.
  static constexpr int kMostUnsplit = kDim <= 64 ? 40 : kDim <= 128 ? 32 : 12;
  static constexpr int kPrefetchedTiles = 3;  // by each warp
  using Softmax = RunningSoftmax<Tile, 1, 1>;

  struct alignas(128) Shared {
    std::byte barriers[kWarps][Ring::kBarrierBytes];
    typename Softmax::Queries queries;
    HeadReader<kDim> reader;
    Head<kDim> fresh[2][32];  // the row's own key and value
    Task task;                // here, as the softmax takes the registers
  };

  __device__ Block(const Attention& attention, const Splits& splits, int ring_bytes)
      : attention_(attention),
        splits_(splits),
        ring_bytes_(ring_bytes),
        warp_(warp_index()),
        ring_(shared().barriers[warp_], ring_of(warp_), ring_bytes, sizeof(Tile),
              evict_first_policy()) {
    ring_.init();
  }

  // Tasks are ordered by split first, so that those of short contexts lie together.
  __device__ void run() {
    const int group = attention_.heads_in_group();
    const int blocks_in_group = ceil_div(group, kHeadsInBlock);
    const int in_row = attention_.cache.n_kv_heads * blocks_in_group;
    const int in_split = attention_.n_rows * in_row;
    for (int index = blockIdx.x; index < in_split * splits_.most; index += gridDim.x) {
      Task task;
      task.split = index / in_split;
      task.row_index = index % in_split / in_row;
      task.row = attention_.rows[task.row_index];
      const int first = attention_.first_visible(task.row.position) / kTilePositions;
      const int n_tiles = task.row.position / kTilePositions + 1 - first;
      task.n_splits = n_tiles <= kMostUnsplit ? 1 : min(ceil_div(n_tiles, kWarps), splits_.most);
      if (task.split >= task.n_splits) continue;

      task.first_tile = first + task.split * n_tiles / task.n_splits;
      task.end_tile = first + (task.split + 1) * n_tiles / task.n_splits;
      task.kv_head = index % in_row / blocks_in_group;
      const int skipped = index % blocks_in_group * kHeadsInBlock;
      task.first_head = task.kv_head * group + skipped;
      task.n_heads = min(group - skipped, kHeadsInBlock);
      if (threadIdx.x == 0) shared().task = task;
      __syncthreads();
      run(shared().task);
    }
  }

 private:
  __device__ static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  __device__ std::byte* ring_of(int warp) const {
    return shared_memory() + sizeof(Shared) + warp * ring_bytes_;
  }
  // A drained ring holds its warp's results.
  __device__ Part<kDim>* parts_of(int warp) const {
    return reinterpret_cast<Part<kDim>*>(ring_of(warp));
  }
  __device__ Tile* tile_at(const Task& task, int tile) const {
    return key_tile<Tile>(attention_.cache, task.row.slot, task.kv_head, tile);
  }

  __device__ void run(const Task& task) {
    n_pushed_ = 0;
    for (int slot = 0; slot < ring_.n_slots(); ++slot) push_next(task);
    prefetch(task);
    shared().reader.prepare(attention_, task.row);
    Tile* own_tile = tile_at(task, task.row.position / kTilePositions);
    __syncthreads();
    wait_for_previous_kernel();

    read_heads(task, own_tile);
    __syncthreads();
    attend(task);
    __syncthreads();
    write_out(task);
    fence_before_bulk_copies();
    __syncthreads();
  }

  // Keys and values of this warp's tiles, in turn.
  __device__ void push_next(const Task& task) {
    const int tile = task.first_tile + warp_ + n_pushed_ / 2 * kWarps;
    if (tile >= task.end_tile) return;
    ring_.push(reinterpret_cast<const std::byte*>(tile_at(task, tile) + n_pushed_ % 2));
    ++n_pushed_;
  }

  // A short context should not wait on memory once the queries are there, so what the rings have
  // no room for goes to L2.
  __device__ void prefetch(const Task& task) const {
    const int tile = task.first_tile + warp_ + (n_pushed_ / 2 + lane_index()) * kWarps;
    if (lane_index() < kPrefetchedTiles && tile < task.end_tile) {
      prefetch_to_l2(tile_at(task, tile), 2 * sizeof(Tile));
    }
  }

  __device__ bool appends(const Task& task) const {
    return !splits_.appended && task.split == task.n_splits - 1;
  }

  __device__ void read_heads(const Task& task, Tile* own_tile) const {
    for (int i = warp_; i < task.n_heads + (appends(task) ? 2 : 0); i += kWarps) {
      const int half = i - task.n_heads;
      const HeadKind kind = half < 0 ? HeadKind::kQuery : static_cast<HeadKind>(1 + half);
      const Head<kDim> head = shared().reader.read(attention_, task.row_index, kind,
                                                   half < 0 ? task.first_head + i : task.kv_head);
      if (half < 0) {
#pragma unroll
        for (int j = 0; j < kDim / 32; ++j) {
          assign(shared().queries.at(i, 32 * j + lane_index()), head.values[j]);
        }
      } else {
        shared().fresh[half][lane_index()] = head;
        own_tile[half].store(static_cast<KvHalf>(half), task.row.position % kTilePositions, head);
      }
    }
  }

  // The row's own tile left the cache before its key and value were known, so they are put in here.
  __device__ const Tile& next_tile(const Task& task, int tile, KvHalf half) const {
    Tile& arrived = ring_.front<Tile>();
    if (appends(task) && tile == task.end_tile - 1) {
      arrived.store(half, task.row.position % kTilePositions,
                    shared().fresh[static_cast<int>(half)][lane_index()]);
      __syncwarp();
    }
    return arrived;
  }

  __device__ void release_tile(const Task& task) {
    ring_.pop();
    __syncwarp();
    push_next(task);
  }

  __device__ void attend(const Task& task) {
    const Span span{attention_.first_visible(task.row.position), task.row.position};
    Softmax softmax;
    for (int tile = task.first_tile + warp_; tile < task.end_tile; tile += kWarps) {
      const int position = tile * kTilePositions;
      softmax.score(&shared().queries, &next_tile(task, tile, KvHalf::kKeys));
      release_tile(task);
      softmax.mask(position, [&](int /*head*/) { return span; });
      softmax.weigh(attention_.scale);
      softmax.template accumulate<true>(&next_tile(task, tile, KvHalf::kValues),
                                        span.last + 1 - position);
      release_tile(task);
    }
    softmax.finish();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (quad_index() + 8 * half >= task.n_heads) continue;
      Part<kDim>& part = parts_of(warp_)[quad_index() + 8 * half];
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
      for (int i = threadIdx.x; i < task.n_heads * (kDim / 2); i += kWarps * 32) {
        visit(i / (kDim / 2), i % (kDim / 2) * 2);
      }
    };
    const int first = task.row_index * attention_.n_heads + task.first_head;
    const auto split_part = [&](int head, int split) -> Part<kDim>& {
      return reinterpret_cast<Part<kDim>*>(splits_.parts)[(first + head) * splits_.most + split];
    };

    for_each_slice([&](int head, int dim) {
      const Slice slice = merge<kWarps>(
          kWarps, dim, [&](int warp) -> const Part<kDim>& { return parts_of(warp)[head]; });
      if (task.n_splits == 1) return write_slice(task, head, dim, slice);
      Part<kDim>& part = split_part(head, task.split);
      *reinterpret_cast<float2*>(part.sums + dim) = slice.sums;
      if (dim != 0) return;
      part.largest = slice.largest;
      part.total = slice.total;
    });
    if (task.n_splits == 1 || !is_last_to_arrive(splits_.arrivals + first, task.n_splits)) return;
    for_each_slice([&](int head, int dim) {
      write_slice(task, head, dim,
                  merge<16>(task.n_splits, dim, [&](int split) -> const Part<kDim>& {
                    return split_part(head, split);
                  }));
    });
  }

  __device__ void write_slice(const Task& task, int head, int dim, const Slice& slice) const {
    const int head_dim = attention_.cache.head_dim;
    if (dim >= head_dim) return;
    store(attention_.out, task.row_index, (task.first_head + head) * head_dim + dim,
          float2{__fdividef(slice.sums.x, slice.total), __fdividef(slice.sums.y, slice.total)});
  }

  const Attention& attention_;
  const Splits& splits_;
  int ring_bytes_, warp_;
  Ring ring_;
  int n_pushed_ = 0;
};

// Three terms to a float32 take more registers than half an SM has.
template <class Tile>
constexpr int kBlocksOnSm = sizeof(typename Tile::Query) == 4 ? 1 : kStagesOnSm;

template <class Tile>
__global__ void __launch_bounds__(Block<Tile>::kWarps * 32, kBlocksOnSm<Tile>)
    attend_rows(const __grid_constant__ Attention attention, const __grid_constant__ Splits splits,
                int ring_bytes) {
  release_next_kernel();
  if (splits.appended) wait_for_previous_kernel();
  Block<Tile>(attention, splits, ring_bytes).run();
  wait_for_previous_kernel();
}

void launch_rows(const Gpu& gpu, const Attention& attention, const Splits& splits) {
  visit_tile(attention.cache, [&]<class Tile>(std::type_identity<Tile>) {
    constexpr int kWarps = Block<Tile>::kWarps;
    const int for_rings = gpu.stage_shared - static_cast<int>(sizeof(typename Block<Tile>::Shared));
    launch<attend_rows<Tile>>(gpu, {dim3(gpu.n_sms), kWarps * 32, gpu.stage_shared}, attention,
                              splits, for_rings / kWarps / 16 * 16);
  });
}

}  // namespace

SplitScratch::SplitScratch(const Gpu& gpu, int max_rows, int n_heads, int n_kv_heads, int head_dim)
    // Enough for one row to fill the GPU; beyond 32, merging takes longer than splitting saves.
    : max_splits(std::clamp(
          gpu.n_sms / (n_kv_heads * ceil_div(n_heads / n_kv_heads, kHeadsInBlock)), 1, 32)),
      parts(device_array<float>(int64_t{max_rows} * n_heads * max_splits *
                                (padded_head_dim(head_dim) + 4))),
      arrivals(gpu.zeros<unsigned>(max_rows * n_heads)) {}

void attend_decode(const Gpu& gpu, const Attention& attention, const SplitScratch& scratch) {
  launch_rows(gpu, attention, {scratch.max_splits, scratch.parts.get(), scratch.arrivals.get()});
}

void attend_appended(const Gpu& gpu, const Attention& attention) {
  launch_rows(gpu, attention, {.appended = true});
}

}  // namespace llamarada::cuda
