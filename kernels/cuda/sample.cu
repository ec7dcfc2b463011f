// Three passes over the logits, each spread over the GPU:
//
// 1. find_range: the largest and the smallest.
// 2. count_bins: a histogram between them, of tokens with top-k and else of mass.
// 3. pick: tokens in the bins above the cut are surely kept, and compete at once. Those that the
//    histogram cannot settle are listed, and the last block to end finds the exact threshold.
#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/sample.h"
#include "kernels/cuda/sequences.cuh"
#include "kernels/cuda/threshold.cuh"

namespace llamarada::cuda {
namespace {

constexpr int kTokensEach = 4, kBlockTokens = kTokensEach * kBinThreads;

// A score, then a token, such that the largest wins. 0 is no entry.
using Entry = unsigned long long;

struct Candidate {
  float logit;
  Token token;
};

// A row's part of Sampler::scratch, followed by room for a Candidate for each token. All is zero
// between steps.
struct alignas(16) RowState {
  unsigned long long bins[kBins];  // largest logits first
  struct Totals {
    Entry best_kept, best_listed;
    uint32_t largest_key, smallest_key_inverted;
    uint32_t non_finite, n_listed;
  } totals;
  unsigned arrivals;
};

__host__ __device__ int64_t row_state_bytes(int n_ids) {
  return sizeof(RowState) + round_up<int64_t>(n_ids * sizeof(Candidate), alignof(RowState));
}

// Raises a maximum in global memory to the block's largest value, with one atomic.
template <class T>
__device__ void raise_to(T* maximum, T value) {
  __shared__ T scratch[kBinThreads / 32];
  value = block_reduce<kBinThreads>(value, [](T a, T b) { return max(a, b); }, scratch);
  if (threadIdx.x == 0 && value != 0) atomicMax(maximum, value);
}

// One thread's tokens of a row, after bias and penalties, in each of its block's slices in turn.
struct Pass {
  Row row;
  SlotSampling slot;
  RowState& state;
  float logits[kTokensEach];
  Token first = static_cast<Token>(blockIdx.x * kBlockTokens + threadIdx.x);
  bool all_finite = true;

  __device__ explicit Pass(const Sampler& sampler)
      : row(sampler.rows()[blockIdx.y]),
        slot(sampler.slots[row.slot]),
        state(*reinterpret_cast<RowState*>(sampler.scratch +
                                           blockIdx.y * row_state_bytes(sampler.n_ids))) {}

  __device__ Token token(int i) const { return first + i * kBinThreads; }

  __device__ float noise(Token token) const {
    return gumbel_score(0, noise_key(slot.sampling, row.position), token);
  }

  __device__ void load(const Sampler& sampler) {
#pragma unroll
    for (int i = 0; i < kTokensEach; ++i) {
      logits[i] = sampler.logits.row(blockIdx.y)[min(token(i), sampler.n_tokens - 1)];
    }
#pragma unroll
    for (int i = 0; i < kTokensEach; ++i) {
      const Token own = min(token(i), sampler.n_tokens - 1);
      const int64_t at = int64_t{row.slot} * sampler.n_ids + own;
      all_finite &= isfinite(logits[i]);
      if (slot.has_biases) logits[i] += sampler.biases[at];
      if (slot.sampling.has_penalties()) {
        const int guessed =
            count_guessed(sampler.sequences, blockIdx.y / sampler.rows_each(), row.position, own);
        logits[i] = penalise(slot.sampling, logits[i], sampler.uses[at] + guessed * kInReply);
      }
    }
  }

  // False if this thread has no more tokens.
  __device__ bool load_next(const Sampler& sampler) {
    first += static_cast<Token>(gridDim.x * kBlockTokens);
    if (first >= sampler.n_tokens) return false;
    load(sampler);
    return true;
  }
};

// What the first pass settles about a row.
struct Filter {
  const Sampling& sampling;
  bool is_valid, top_k, top_p;
  float largest, bins_a_unit;

  __device__ Filter(const Sampler& sampler, const Pass& pass) : sampling(pass.slot.sampling) {
    const RowState::Totals& totals = pass.state.totals;
    largest = value_of_key(totals.largest_key);
    // Bans and large biases would crowd all other tokens into one bin.
    bins_a_unit = kBins / fminf(largest - value_of_key(~totals.smallest_key_inverted), 64);
    is_valid = totals.non_finite == 0 && isfinite(largest);
    const bool samples = is_valid && sampling.temperature > 0;
    top_k = samples && sampling.top_k > 0 && sampling.top_k < sampler.n_tokens;
    top_p = samples && sampling.has_top_p();
  }

  __device__ int bin_of(float logit) const {
    return logit == largest ? 0 : min(__float2int_rz((largest - logit) * bins_a_unit), kBins - 1);
  }
  __device__ uint64_t mass(float logit) const {
    return mass_of(log_odds(sampling, logit, largest));
  }

  __device__ Entry entry(float logit, Token token, float noise) const {
    float score = logit;
    if (sampling.temperature > 0) {
      const float odds = log_odds(sampling, logit, largest);
      if (sampling.min_p > 0 && !passes_min_p(sampling, odds)) return 0;
      score = odds + noise;
    }
    return Entry{key_of(score)} << 32 | ~static_cast<uint32_t>(token);
  }
};

__global__ void __launch_bounds__(kBinThreads, 2)
    find_range(const __grid_constant__ Sampler sampler) {
  release_next_kernel();
  Pass pass(sampler);
  wait_for_previous_kernel();
  pass.load(sampler);
  uint32_t largest = 0;
  uint32_t smallest = ~0U;
  do {
#pragma unroll
    for (const float logit : pass.logits) {
      largest = max(largest, key_of(logit));
      smallest = min(smallest, key_of(logit));
    }
  } while (pass.load_next(sampler));
  raise_to(&pass.state.totals.largest_key, largest);
  raise_to(&pass.state.totals.smallest_key_inverted, ~smallest);
  if (!pass.all_finite) atomicOr(&pass.state.totals.non_finite, 1);
}

__global__ void __launch_bounds__(kBinThreads, 2)
    count_bins(const __grid_constant__ Sampler sampler) {
  __shared__ Histogram histogram;
  release_next_kernel();
  Pass pass(sampler);
  histogram.clear();
  wait_for_previous_kernel();
  pass.load(sampler);
  const Filter filter(sampler, pass);
  if (!filter.top_k && !filter.top_p) return;
  do {
#pragma unroll
    for (int i = 0; i < kTokensEach; ++i) {
      if (pass.token(i) >= sampler.n_tokens) break;
      histogram.add(filter.bin_of(pass.logits[i]), filter.top_k ? 1 : filter.mass(pass.logits[i]));
    }
  } while (pass.load_next(sampler));
  __syncthreads();
  for (int bin = threadIdx.x; bin < kBins; bin += kBinThreads) {
    if (histogram[bin] != 0) atomicAdd(&pass.state.bins[bin], histogram[bin]);
  }
}

// The best of the listed tokens that top-k and top-p keep, raised into best_kept.
__device__ void settle_listed(const Filter& filter, const Crossing& crossing, const Pass& pass,
                              Histogram& histogram) {
  RowState& state = pass.state;
  const auto* listed = reinterpret_cast<const Candidate*>(&state + 1);
  const int count = static_cast<int>(state.totals.n_listed);
  const auto key_at = [&](int i) { return key_of(listed[i].logit); };
  uint32_t lowest = 0;
  if (filter.top_k) {
    lowest = histogram.threshold(
        count, lowest, key_at, [](uint32_t /*key*/) { return 1; },
        [&](uint64_t /*total*/) { return filter.sampling.top_k; });
  }
  if (filter.top_p) {
    lowest = histogram.threshold(
        count, lowest, key_at, [&](uint32_t key) { return filter.mass(value_of_key(key)); },
        [&](uint64_t total) {
          return filter.top_k ? top_p_mass(filter.sampling, total) : crossing.needed;
        });
  }
  Entry best = 0;
  for (int i = threadIdx.x; i < count; i += kBinThreads) {
    const auto [logit, token] = listed[i];
    if (key_of(logit) >= lowest) best = max(best, filter.entry(logit, token, pass.noise(token)));
  }
  raise_to(&state.totals.best_kept, best);
  __threadfence();
}

__device__ void start_next_step(const Sampler& sampler, const Pass& pass, Token token) {
  if (sampler.draft_rows != nullptr) {
    return take_guess(sampler.sequences, blockIdx.y, sampler.draft_rows[blockIdx.y], token);
  }
  take_sample(sampler.sequences, blockIdx.y, pass.row, token, [&](Token taken) {
    if (!pass.slot.sampling.has_penalties()) return;
    sampler.uses[int64_t{pass.row.slot} * sampler.n_ids + taken] += kInReply;
  });
}

__global__ void __launch_bounds__(kBinThreads, 1) pick(const __grid_constant__ Sampler sampler) {
  __shared__ Histogram histogram;
  Pass pass(sampler);
  RowState& state = pass.state;
  float noise[kTokensEach];
  const auto draw_noise = [&] {
#pragma unroll
    for (int i = 0; i < kTokensEach; ++i) noise[i] = computed_now(pass.noise(pass.token(i)));
  };
  draw_noise();
  wait_for_previous_kernel();
  pass.load(sampler);
  const Filter filter(sampler, pass);

  Crossing crossing{kBins, 0};
  if (filter.top_k || filter.top_p) {
    crossing = histogram.find(state.bins, [&](uint64_t total) {
      return filter.top_k ? filter.sampling.top_k : top_p_mass(filter.sampling, total);
    });
  }
  // After top-k, top-p may cut anywhere.
  const int first_listed_bin = filter.top_k ? 0 : crossing.bin;
  Entry best_kept = 0;
  Entry best_listed = 0;
  for (;; draw_noise()) {
#pragma unroll
    for (int i = 0; i < kTokensEach; ++i) {
      const int bin = filter.bin_of(pass.logits[i]);
      if (pass.token(i) >= sampler.n_tokens || bin > crossing.bin) continue;
      const Entry entry = filter.entry(pass.logits[i], pass.token(i), noise[i]);
      if (bin < first_listed_bin) {
        best_kept = max(best_kept, entry);
      } else {
        best_listed = max(best_listed, entry);
        reinterpret_cast<Candidate*>(&state + 1)[atomicAdd(&state.totals.n_listed, 1)] = {
            pass.logits[i], pass.token(i)};
      }
    }
    if (!pass.load_next(sampler)) break;
  }
  raise_to(&state.totals.best_kept, best_kept);
  raise_to(&state.totals.best_listed, best_listed);
  if (!is_last_to_arrive(&state.arrivals, gridDim.x)) return;

  // Mostly a token that is surely kept has won already.
  const volatile RowState::Totals& totals = state.totals;
  if (__syncthreads_or(totals.best_listed > totals.best_kept)) {
    settle_listed(filter, crossing, pass, histogram);
    __syncthreads();
  }
  for (int bin = threadIdx.x; bin < kBins; bin += kBinThreads) state.bins[bin] = 0;
  if (threadIdx.x != 0) return;
  const auto winner = static_cast<Token>(~static_cast<uint32_t>(totals.best_kept));
  start_next_step(sampler, pass, filter.is_valid ? winner : kNonFiniteLogits);
  state.totals = {};
}

}  // namespace

int64_t sampler_scratch_bytes(int n_ids) { return row_state_bytes(n_ids); }

void sample(const Gpu& gpu, const Sampler& sampler) {
  const int n_rows = sampler.sequences.count * sampler.rows_each();
  // No more blocks than run at once: each has reductions to make, however few its tokens.
  const auto grid = [&](int blocks_on_sm) {
    const int most = std::max(blocks_on_sm * gpu.n_sms / n_rows, 1);
    return Grid{dim3(std::min(ceil_div(sampler.n_tokens, kBlockTokens), most), n_rows),
                kBinThreads};
  };
  launch<find_range>(gpu, grid(2), sampler);
  launch<count_bins>(gpu, grid(2), sampler);
  launch<pick>(gpu, grid(1), sampler);
}

}  // namespace llamarada::cuda
