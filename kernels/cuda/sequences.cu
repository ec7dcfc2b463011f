#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/sequences.h"
#include "kernels/cuda/warp.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kLookupThreads = 1024;

// A block for each sequence, and a thread for each earlier position in turn.
__global__ void __launch_bounds__(kLookupThreads)
    look_up_guesses(const __grid_constant__ Sequences sequences) {
  __shared__ uint64_t scratch[kLookupThreads / 32];
  const Row next = sequences.next[blockIdx.x];
  const Token* history = sequences.history(next.slot);
  const auto better = [](uint64_t a, uint64_t b) { return a > b ? a : b; };
  uint64_t best = 0;
  for (int end = threadIdx.x; end < next.position; end += kLookupThreads) {
    best = better(best, match_at(history, next.position, end).rank());
  }
  const Match match = Match::of_rank(block_reduce<kLookupThreads>(best, better, scratch));

  const int i = threadIdx.x;
  if (i >= sequences.width) return;
  sequences.rows[blockIdx.x * sequences.width + i] = {
      next.slot, next.position + i,
      i == 0 ? next.token : guess_from(history, next.position, match, i - 1), next.long_rope};
}

// A thread for each sequence.
__global__ void fill_draft_rows(const __grid_constant__ Sequences sequences, Row* draft_rows) {
  const int sequence = threadIdx.x;
  const Row next = sequences.next[sequence];
  Row before = next;
  if (next.position > 0) before.token = sequences.history(next.slot)[--before.position];
  draft_rows[sequence] = before;
  draft_rows[sequences.count + sequence] = next;
  sequences.rows[sequence * sequences.width] = next;
}

}  // namespace

void look_up(const Gpu& gpu, const Sequences& sequences) {
  launch<look_up_guesses>(in_order(gpu), {dim3(sequences.count), kLookupThreads}, sequences);
}

void start_draft(const Gpu& gpu, const Sequences& sequences, Row* draft_rows) {
  launch<fill_draft_rows>(in_order(gpu), {dim3(1), sequences.count}, sequences, draft_rows);
}

}  // namespace llamarada::cuda
