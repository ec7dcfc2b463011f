// Products of four warps together: each has its own A in registers, and all share B.
//
// On Hopper they are wgmma, which reads B from shared memory and runs while the warps go on. Other
// GPUs get the same bits from mma, at once.
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/rows.h"

namespace llamarada::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWarpgroups = true;
#else
constexpr bool kHasWarpgroups = false;
#endif

// For each thread of the wide matvec, and of the kernels around it. With wgmma, their blocks fit on
// one SM, so that each kernel can start while the one before still runs.
constexpr int kWideRegisters = kHasWarpgroups ? 224 : 255;
constexpr int kRegistersBesideWide = kHasWarpgroups ? 64 : 168;

// B lies in panels of 64 columns, aligned to 1,024 bytes. A row is a line of eight 16-byte pieces,
// whose indices are XORed with the row's, so that a column of pieces covers all the banks.
constexpr int kPanelSteps = kPanelCols / 16;

// `address` is where a byte of a panel would lie without that.
__device__ inline uint32_t swizzled(uint32_t address) { return address ^ (address >> 3 & 0x70); }

// Keeps the compiler from moving a use of these registers across this point.
template <int kCount>
__device__ inline void pin(float4 (&fragments)[kCount]) {
#pragma unroll
  for (float4& c : fragments) asm volatile("" : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w));
}

__device__ inline void pin(uint4& a) {
  asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w));
}

// Products go in batches, between these two. Their A is pinned before the first.
__device__ inline void begin_products() {
  if constexpr (kHasWarpgroups) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void end_products() {
  if constexpr (kHasWarpgroups) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  } else {
    __syncwarp();  // or the compiler loads every later B early, and runs out of registers
  }
}

// For all batches but the latest kLeft. Their C must then be pinned before it is read.
template <int kLeft>
__device__ inline void wait_for_products() {
  if constexpr (kHasWarpgroups) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
  }
}

// PTX wants every register of C by name: the first 8, 16, 32 and 64 operands.
#define C_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define C_16 C_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define C_32 C_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define C_64                                                                              \
  C_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
       ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define OUT_4(i) "+f"(c[i].x), "+f"(c[i].y), "+f"(c[i].z), "+f"(c[i].w)
#define OUT_8(i) OUT_4(i), OUT_4((i) + 1)
#define OUT_16(i) OUT_8(i), OUT_8((i) + 2)
#define OUT_32(i) OUT_16(i), OUT_16((i) + 4)
#define OUT_64(i) OUT_32(i), OUT_32((i) + 8)
#define WGMMA(rows, count, a_and_b, adding, turned)                                          \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " adding                                       \
               ", 0;\n"                                                                      \
               "wgmma.mma_async.sync.aligned.m64n" #rows "k16.f32.bf16.bf16 {" C_##count     \
               "}, " a_and_b ", p, 1, 1, " turned ";}"                                       \
               : OUT_##count(0)                                                              \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor), "r"(adds ? 1 : 0), \
                 "n"(kTransposed ? 1 : 0))

// On sm_90a: c[i] = a * rows 8i to 8i + 7 of B, plus c[i] if it `adds`. A row's 16 values lie side
// by side, or with kTransposed, a column's.
template <bool kTransposed, int kBatches>
__device__ inline void wgmma(float4 (&c)[kBatches], const uint4& a, uint64_t descriptor,
                             bool adds) {
  if constexpr (kBatches == 2) WGMMA(16, 8, "{%8, %9, %10, %11}, %12", "%13", "%14");
  if constexpr (kBatches == 4) WGMMA(32, 16, "{%16, %17, %18, %19}, %20", "%21", "%22");
  if constexpr (kBatches == 8) WGMMA(64, 32, "{%32, %33, %34, %35}, %36", "%37", "%38");
  if constexpr (kBatches == 16) WGMMA(128, 64, "{%64, %65, %66, %67}, %68", "%69", "%70");
}

// Of a B at `b + offset`; a constant `offset` costs less. The strides are the bytes from one [8, 8]
// matrix to the next, along a row and from batch to batch.
__device__ inline uint64_t descriptor_of(uint32_t b, int offset, int row_stride, int batch_stride) {
  return (b / 16 + (offset / 16 + (row_stride / 16 << 16))) | uint64_t(batch_stride / 16) << 32;
}

// The same product on any GPU, with B in panels. `b + offset` is the address of a step in a panel's
// first row.
template <int kBatches>
__device__ inline void warpgroup_mma(float4 (&c)[kBatches], const uint4& a, uint32_t b, int offset,
                                     bool adds) {
  if constexpr (kHasWarpgroups) {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62;
    wgmma<false>(c, a, descriptor_of(b, offset, 0, 8 * kLineBytes) | kSwizzled, adds);
  } else {
    const unsigned lane = fresh_lane_index();
    const uint32_t own =
        swizzled(b + offset + (lane / 16 * 8 + lane % 8) * kLineBytes + lane / 8 % 2 * 16);
#pragma unroll
    for (int i = 0; i < kBatches; i += 2) {
      const uint4 two = load_matrices(own + 8 * i * kLineBytes);
      if (!adds) c[i] = c[i + 1] = {};
      mma_bf16(c[i], a, {two.x, two.y});
      mma_bf16(c[i + 1], a, {two.z, two.w});
    }
  }
}

#undef C_8
#undef C_16
#undef C_32
#undef C_64
#undef OUT_4
#undef OUT_8
#undef OUT_16
#undef OUT_32
#undef OUT_64
#undef WGMMA

}  // namespace llamarada::cuda
