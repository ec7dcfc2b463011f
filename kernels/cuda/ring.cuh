// A queue of equal pieces on their way from global to shared memory.
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/warp.cuh"

namespace llamarada::cuda {

// All lanes of one warp call push together. Any thread with a copy of the ring may call front and
// pop. A slot may be pushed to again once all its readers have popped it and synchronised.
class Ring {
 public:
  static constexpr int kBarrierBytes = kMaxRingSlots * 8;

  // `barriers` is [kBarrierBytes] and `slots` is [capacity], in shared memory.
  __device__ Ring(std::byte* barriers, std::byte* slots, int capacity, int slot_bytes,
                  uint64_t policy)
      : barriers_(shared_address(barriers)),
        slots_(slots),
        n_slots_(min(capacity / slot_bytes, kMaxRingSlots)),
        policy_(policy) {}

  // The pushing warp calls this first.
  __device__ void init() const {
    if (lane_index() < kMaxRingSlots) barrier_init(barriers_ + 8 * lane_index(), kArrivals);
    fence_before_bulk_copies();
    __syncwarp();
  }

  __device__ int n_slots() const { return n_slots_; }
  __device__ int oldest_slot() const { return head_; }

  template <class Piece>
  __device__ void push(const Piece* from, int bytes = sizeof(Piece)) {
    copy_into(tail_, from, bytes, true);
    if (++tail_ == n_slots_) tail_ = 0;
  }

  // Waits for the oldest piece.
  template <class Piece>
  __device__ Piece& front() const {
    barrier_wait(barriers_ + 8 * head_, parity_);
    return *reinterpret_cast<Piece*>(slots_ + head_ * static_cast<int>(sizeof(Piece)));
  }

  __device__ void pop() {
    if (++head_ == n_slots_) {
      head_ = 0;
      parity_ ^= 1;
    }
  }

  template <class Piece>
  __device__ Piece& take() {
    Piece& piece = front<Piece>();
    pop();
    return piece;
  }

  // For a ring that is kept full: the next piece, if there is one, takes the slot of the oldest.
  // A copy can overtake a load that is still queued, so all that was read must have been used, as
  // by a store or a barrier.
  template <class Piece>
  __device__ void pop_and_push(const Piece* from, bool wanted) {
    __syncwarp();
    copy_into(head_, from, sizeof(Piece), wanted);
    pop();
  }

 private:
  __device__ void copy_into(int slot, const void* from, int slot_bytes, bool wanted) const {
    const uint32_t to = shared_address(slots_) + slot * slot_bytes;
    const uint32_t barrier = barriers_ + 8 * slot;
#if __CUDA_ARCH__ >= 900
    bulk_copy(to, from, slot_bytes, barrier, policy_, wanted);
#else
#pragma unroll 1
    for (int at = 16 * fresh_lane_index(); wanted && at < slot_bytes; at += 16 * 32) {
      async_copy_16(to + at, static_cast<const std::byte*>(from) + at);
    }
    if (wanted) arrive_after_async_copies(barrier);
#endif
  }

#if __CUDA_ARCH__ >= 900
  static constexpr int kArrivals = 1;
#else
  static constexpr int kArrivals = 32;
#endif

  uint32_t barriers_;
  std::byte* slots_;
  int n_slots_;
  [[maybe_unused]] uint64_t policy_;
  int head_ = 0, tail_ = 0, parity_ = 0;
};

}  // namespace llamarada::cuda
