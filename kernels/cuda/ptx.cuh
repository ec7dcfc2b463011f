// One small function for each PTX instruction that the kernels need.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "kernels/portable.h"

namespace llamarada::cuda {

// The block's dynamic shared memory.
__device__ inline std::byte* shared_memory() {
  extern __shared__ __align__(1024) std::byte dynamic_shared[];
  return dynamic_shared;
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// ---- The chain of kernels; see launch.cuh.

__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Keeps the compiler from moving a value's computation: past the wait, or out of a loop.
__device__ inline float computed_now(float value) {
  asm volatile("" : "+f"(value));
  return value;
}

__device__ inline int computed_now(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The lane's index, read anew, so that the compiler keeps no address made from it in a register.
__device__ inline unsigned fresh_lane_index() {
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// A hint, from sm_90. One lane calls this.
__device__ inline void prefetch_to_l2([[maybe_unused]] const void* address,
                                      [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// atomicInc, after this block's earlier writes and before its later reads.
__device__ inline unsigned ordered_increment(unsigned* counter, unsigned most) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(most)
               : "memory");
  return before;
}

// ---- Stores under a condition. The compiler would branch around each, and work out its value
// there, one after another.

__device__ inline void store_if(bool wanted, float* to, float value) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2;}" ::"r"(wanted ? 1 : 0),
      "l"(to), "f"(value));
}

__device__ inline void store_if(bool wanted, Bfloat16* to, float value) {
  asm volatile(
      "{.reg .pred p; .reg .b16 h; setp.ne.b32 p, %0, 0; cvt.rn.bf16.f32 h, %2;\n"
      "@p st.global.b16 [%1], h;}" ::"r"(wanted ? 1 : 0),
      "l"(to), "f"(value));
}

__device__ inline void add_if(bool wanted, float* to, float value) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %0, 0; @p red.global.add.f32 [%1], %2;}" ::"r"(wanted ? 1 : 0),
      "l"(to), "f"(value));
}

// ---- Barriers, time and registers.

// A barrier of the block, other than 0, that waits for `n_threads`: those that wait, and those that
// only signal.
__device__ inline void wait_for_signal(int barrier, int n_threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(n_threads) : "memory");
}

__device__ inline void signal(int barrier, int n_threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(n_threads) : "memory");
}

// It wraps round.
__device__ inline uint32_t now_ns() {
  uint32_t ns;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(ns));
  return ns;
}

// On sm_90a, a warpgroup takes registers that another has given up. These are for each thread.
template <int kCount>
__device__ inline void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ inline void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

// ---- Copies from global to shared memory, which end on a barrier. Addresses are shared ones.

__device__ inline void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline bool barrier_has_passed(uint32_t barrier, int parity) {
  uint32_t passed;
  asm volatile(
      "{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
      : "=r"(passed)
      : "r"(barrier), "r"(parity)
      : "memory");
  return passed != 0;
}

// The same, but from sm_90 it first waits a while.
__device__ inline bool barrier_passes_soon(uint32_t barrier, int parity) {
#if __CUDA_ARCH__ >= 900
  uint32_t passed;
  asm volatile(
      "{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
      : "=r"(passed)
      : "r"(barrier), "r"(parity)
      : "memory");
  return passed != 0;
#else
  return barrier_has_passed(barrier, parity);
#endif
}

__device__ inline void barrier_wait(uint32_t barrier, int parity) {
  while (!barrier_passes_soon(barrier, parity)) {
  }
}

__device__ inline void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Orders this thread's ordinary writes to shared memory before later bulk copies.
__device__ inline void fence_before_bulk_copies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// A cache policy for bytes that are read once, so that they push nothing else out of L2.
__device__ inline uint64_t evict_first_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

__device__ inline uint64_t evict_normal_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  return policy;
}

// From sm_90. A whole warp calls this, and one lane makes the copy. That is one arrival, which
// counts once the bytes have landed.
__device__ inline void bulk_copy(uint32_t to, const void* from, int bytes, uint32_t barrier,
                                 uint64_t policy, bool wanted) {
  asm volatile(
      "{.reg .pred p;\n"
      "elect.sync _|p, 0xffffffff;\n"
      "setp.ne.and.b32 p, %5, 0, p;\n"
      "@p mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;\n"
      "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;}" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "l"(policy), "r"(wanted ? 1 : 0)
      : "memory");
}

// From sm_90: a box of a tensor map, from a column and a row on. That is one arrival too.
__device__ inline void tensor_copy(uint32_t to, const void* map, int col, int row, int bytes,
                                   uint32_t barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%5], %4;\n"
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%5];" ::"r"(to),
      "l"(map), "r"(col), "r"(row), "r"(bytes), "r"(barrier)
      : "memory");
}

__device__ inline void async_copy_16(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

__device__ inline void async_copy(float& shared, const float& global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&shared)),
               "l"(&global)
               : "memory");
}

// These two are about the copies of this thread.
__device__ inline void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ inline void arrive_after_async_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// Each nibble of the selector's low half picks one of the eight bytes. With 8 added, it
// gives that byte's top bit eight times.
__device__ inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

// ---- Pairs of bfloat16 in a word, the first in the low half.

__device__ inline uint32_t bf16x2_nearest(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Subnormals count at their value, at full speed.
__device__ inline uint32_t bf16x2_fma(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

__device__ inline uint32_t bf16x2_multiply(uint32_t a, uint32_t b) {
  return bf16x2_fma(a, b, 0x80008000);  // adding minus zero keeps the sign of a zero
}

__device__ inline float2 bf16x2_values(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// ---- Tensor cores: c [16, 8] += a [16, 16] * b [16, 8]. See fragment.cuh for who holds what.

// Four [8, 8] matrices of 16-bit values. Lane 8i + r names row r of matrix i, and lane 4g + t gets
// pair t of each one's row g.
__device__ inline uint4 load_matrices(uint32_t row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(row)
               : "memory");
  return pairs;
}

// The same, but the lane gets pair t of each one's column g.
__device__ inline uint4 load_transposed(uint32_t row) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(row)
               : "memory");
  return pairs;
}

__device__ inline void mma_bf16(float4& c, const uint4& a, const uint2& b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

}  // namespace llamarada::cuda
