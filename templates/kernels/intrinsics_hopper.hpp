// Hopper's wgmma. Four waves multiply together and asynchronously: each supplies 16 owned positions
// from registers, and all read one streamed operand from shared memory, through a descriptor.

#ifndef ATTNJIT_SIMULATOR
// Orders earlier register accesses before the products that follow.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// Keeps the compiler from moving a use of `x` across a fence or a wait.
DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }

// Makes this thread's writes to shared memory visible to wgmma.
DEVICE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#if COMPUTE_F16
#define WGMMA(width) "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 "
#else
#define WGMMA(width) "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.bf16.bf16 "
#endif
#define FOUR(use, d) use((d)[0]), use((d)[1]), use((d)[2]), use((d)[3])
#define EIGHT(use, d) FOUR(use, d), FOUR(use, (d) + 4)
#define SIXTEEN(use, d) EIGHT(use, d), EIGHT(use, (d) + 8)
#define OPERANDS FOUR("r", a), "l"(whole_descriptor(descriptor))
#define SWITCHES "n"(int{kAccumulate}), "n"(int{kTransposed})

// The upper half is fixed: a 64-byte swizzle, and 512 bytes from eight lines to the next eight.
DEVICE unsigned long long whole_descriptor(u32 descriptor) {
  return 0x8000002000000000ull | descriptor;
}

// d = a b, or d += a b, for 64 x kWidth floats, 16 deep. A line of b in shared memory runs along
// the depth, or along the width if kTransposed.
template <int kWidth, bool kTransposed, bool kAccumulate>
DEVICE void wgmma(float* d, const u32* a, u32 descriptor) {
#define NARROW \
  WGMMA(16) "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, %13, 1, 1, %14;"
#define WIDE                                                                \
  WGMMA(32)                                                                 \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}," \
  "{%16, %17, %18, %19}, %20, %21, 1, 1, %22;"
  if constexpr (kWidth == 16 && kAccumulate) {
    asm volatile(NARROW : EIGHT("+f", d) : OPERANDS, SWITCHES);
  } else if constexpr (kWidth == 16) {
    asm volatile(NARROW : EIGHT("=f", d) : OPERANDS, SWITCHES);
  } else if constexpr (kAccumulate) {
    asm volatile(WIDE : SIXTEEN("+f", d) : OPERANDS, SWITCHES);
  } else {
    asm volatile(WIDE : SIXTEEN("=f", d) : OPERANDS, SWITCHES);
  }
}

// A transposed d += a b of width 40, whose last 8 columns go to `sums`.
DEVICE void wgmma_with_sums(float* d, float* sums, const u32* a, u32 descriptor) {
  asm volatile(WGMMA(40) "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
                         "%16, %17, %18, %19}, {%20, %21, %22, %23}, %24, 1, 1, 1, 1;"
               : SIXTEEN("+f", d), FOUR("+f", sums)
               : OPERANDS);
}
#endif
