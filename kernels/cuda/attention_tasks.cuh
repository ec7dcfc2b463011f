// How attention for decode rows divides a step among blocks.
#pragma once

#include "kernels/cuda/kv_tile.cuh"
#include "kernels/speculation.h"

namespace llamarada::cuda {

constexpr int kQueriesInBlock = 16;

// One block's work. Its tiles follow from a row's position alone, and so do the result's bits.
struct Task {
  int slot, last_position, first_head, kv_head;
  int first_row, n_rows, n_heads, n_queries;  // a query for each row and head
  int split, n_splits, first_tile, end_tile;
};

// The step's rows, in runs that one block can take: consecutive rows with the same tiles.
struct Runs {
  int count;
  uint32_t starts = 0;  // a bit for each run's first row, and for the end; 0: a run for each row

  // Rows that have a block each end sooner, so they stay apart if there are `blocks_to_spare`.
  __device__ Runs(const Attention& attention, bool blocks_to_spare) : count(attention.n_rows) {
    if (blocks_to_spare || attention.n_rows >= 32) return;
    const int lane = lane_index();
    const Row row = attention.rows[min(lane, count - 1)];
    const Row before = attention.rows[max(min(lane, count) - 1, 0)];
    const int first = attention.first_visible(row.position);
    const bool follows = row.slot == before.slot && row.position == before.position + 1 &&
                         row.position % kTilePositions != 0 &&
                         (first == 0 || first % kTilePositions != 0);
    const int n_followed = __clz(__ballot_sync(kAllLanes, !follows) << (31 - lane));
    const int longest = min(max(kQueriesInBlock / attention.heads_in_group(), 1), kMaxCheckedRows);
    starts = __ballot_sync(kAllLanes, lane <= count && n_followed % longest == 0);
    count = __popc(starts) - 1;
  }

  __device__ int first_row(int run) const {
    uint32_t later = starts;
    for (int i = 0; i < run && later != 0; ++i) later &= later - 1;
    return starts == 0 ? run : __ffs(static_cast<int>(later)) - 1;
  }
};

// For blocks of kWarps warps, and heads padded to kDim.
template <int kDim, int kWarps>
class TaskPlan {
 public:
  __device__ TaskPlan(const Attention& attention, const int& max_splits)
      : attention_(attention), max_splits_(max_splits) {}

  __device__ int most_splits() const {
    int most = 1;
#pragma unroll 1
    for (int row = lane_index(); row < attention_.n_rows; row += 32) {
      most = max(most, tiles_of(attention_.rows[row]).n_splits);
    }
    return __reduce_max_sync(kAllLanes, most);
  }

  __device__ int tasks_in_run() const { return attention_.cache.n_kv_heads * tasks_in_group(); }

  // Tasks are ordered by split first, so that those of short contexts lie together.
  __device__ Task task_at(const Runs& runs, int index) const {
    const int run = index / tasks_in_run() % runs.count;
    const int skipped = index % tasks_in_group() * kQueriesInBlock;
    Task task;
    task.first_row = runs.first_row(run);
    task.n_rows = runs.first_row(run + 1) - task.first_row;
    task.kv_head = index % tasks_in_run() / tasks_in_group();
    task.first_head = task.kv_head * attention_.heads_in_group() + skipped;
    task.n_heads = min(attention_.heads_in_group() - skipped, kQueriesInBlock);
    task.n_queries = task.n_rows * task.n_heads;

    const Row row = attention_.rows[task.first_row];
    const auto [first, n_tiles, n_splits] = tiles_of(row);
    task.slot = row.slot;
    task.last_position = row.position + task.n_rows - 1;
    task.split = index / tasks_in_run() / runs.count;
    task.n_splits = n_splits;
    task.first_tile = first + task.split * n_tiles / n_splits;
    task.end_tile = first + (task.split + 1) * n_tiles / n_splits;
    return task;
  }

 private:
  struct Tiles {
    int first, count, n_splits;
  };

  __device__ Tiles tiles_of(const Row& row) const {
    const int first = attention_.first_visible(row.position) / kTilePositions;
    const int count = row.position / kTilePositions + 1 - first;
    return {first, count, count <= kMostUnsplit ? 1 : min(ceil_div(count, kWarps), max_splits_)};
  }

  __device__ int tasks_in_group() const {
    return ceil_div(attention_.heads_in_group(), kQueriesInBlock);
  }

  // A second split costs a trip through global memory, about as long as this many tiles.
  static constexpr int kMostUnsplit = kDim <= 64 ? 40 : kDim <= 128 ? 32 : 12;

  const Attention& attention_;
  const int& max_splits_;
};

}  // namespace llamarada::cuda
