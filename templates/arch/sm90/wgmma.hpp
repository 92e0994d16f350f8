// Hopper's wgmma. Four waves multiply together and asynchronously: each supplies 16 owned positions
// from registers, and all read one streamed operand from shared memory, through a descriptor.
#include "templates/device/basics.hpp"

#ifndef ATTNJIT_SIMULATOR
// Orders earlier register accesses before the products that follow.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// A barrier too, among kGroups warpgroups. Unless its number is a constant, a block reserves all.
template <int kGroups>
DEVICE bool any_in_warpgroup(bool x) {
  if constexpr (kGroups > 1) {
    if (wave_index() / 4 != kGroups - 1) return any_in_warpgroup<kGroups - 1>(x);
  }
  u32 any;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, %2, 128, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(any)
      : "r"(u32{x}), "n"(kGroups));
  return any_lane(any != 0);  // which tells the compiler that no wave diverges
}

// For any number of warpgroups.
DEVICE void warpgroup_barrier() {
  asm volatile("bar.sync %0, 128;" ::"r"(thread_index() / 128 + 1) : "memory");
}

// The inverse of load_matrices_transposed().
DEVICE void store_matrices_transposed(char* line, const u32* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(line)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// Keeps the compiler from moving a use of `x` across a fence or a wait.
DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }

// Makes this thread's writes to shared memory visible to wgmma.
DEVICE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#define WGMMA_AS(type, width, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32" type __VA_ARGS__)
#define WGMMA(...)                        \
  if constexpr (kType == kF16) {          \
    WGMMA_AS(".f16.f16 ", __VA_ARGS__);   \
  } else {                                \
    WGMMA_AS(".bf16.bf16 ", __VA_ARGS__); \
  }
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
// the depth, or along the width if kTransposed. Columns from 32 on go to `more`.
template <int kType, int kWidth, bool kTransposed, bool kAccumulate>
DEVICE void wgmma(float* d, [[maybe_unused]] float* more, const u32* a, u32 descriptor) {
#define NARROW "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, %13, 1, 1, %14;"
#define SUMS "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define WIDE SUMS "}, {%16, %17, %18, %19}, %20, %21, 1, 1, %22;"
#define DOUBLE                                                                         \
  SUMS ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, " \
       "%31}, {%32, %33, %34, %35}, %36, %37, 1, 1, %38;"
  if constexpr (kWidth == 64 && kAccumulate) {
    WGMMA(64, DOUBLE : SIXTEEN("+f", d), SIXTEEN("+f", more) : OPERANDS, SWITCHES)
  } else if constexpr (kWidth == 64) {
    WGMMA(64, DOUBLE : SIXTEEN("=f", d), SIXTEEN("=f", more) : OPERANDS, SWITCHES)
  } else if constexpr (kWidth == 16 && kAccumulate) {
    WGMMA(16, NARROW : EIGHT("+f", d) : OPERANDS, SWITCHES)
  } else if constexpr (kWidth == 16) {
    WGMMA(16, NARROW : EIGHT("=f", d) : OPERANDS, SWITCHES)
  } else if constexpr (kAccumulate) {
    WGMMA(32, WIDE : SIXTEEN("+f", d) : OPERANDS, SWITCHES)
  } else {
    WGMMA(32, WIDE : SIXTEEN("=f", d) : OPERANDS, SWITCHES)
  }
}

// A transposed d += a b of width 40, whose last 8 columns go to `sums`.
template <int kType>
DEVICE void wgmma_with_sums(float* d, float* sums, const u32* a, u32 descriptor) {
#define WIDEST SUMS ", %16, %17, %18, %19}, {%20, %21, %22, %23}, %24, 1, 1, 1, 1;"
  WGMMA(40, WIDEST : SIXTEEN("+f", d), FOUR("+f", sums) : OPERANDS)
}
#else
template <int kGroups>
DEVICE bool any_in_warpgroup(bool x) {
  return sim::warpgroup_vote(x);
}
#endif
