// wgmma with both operands in shared memory, and the other instructions of the GEMM on Hopper.
#include <arch/layout>

#include "templates/arch/sm90/barriers.hpp"
#include "templates/arch/sm90/wgmma.hpp"
#include "templates/device/tensor_map.hpp"

// An operand is lines of 128 bytes under the 128-byte swizzle, as in arch/sm80/lines.hpp. This is
// the lower half of the descriptor of its part from a position and a depth on.
template <bool kTransposed>
DEVICE u32 describe_lines(const char* tile, int position, int depth) {
  constexpr u32 kNextBox = kTransposed ? kBoxLineElements * 128 / 16 : 1;
  return shared_address(tile) / 16 + position * 8 + (kTransposed ? depth * 8 : depth / 8) +
         kNextBox * 0x10000;
}

#ifndef ATTNJIT_SIMULATOR
// Starts to copy a box of `lines` lines, which is the size that the map was encoded with. All of
// its bytes count towards `barrier`.
DEVICE void copy_lines(char* to, const TensorMap& map, int /*lines*/, int element, int line,
                       int inner, int outer, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
      "l"(&map), "r"(element), "r"(line), "r"(inner), "r"(outer), "r"(shared_address(barrier))
      : "memory");
}

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Each is called by a whole warpgroup, and sets the registers of its threads.
template <int kCount>
DEVICE void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// d = a b^T, or d += a b^T, for 64 rows and kCount fragments, 16 deep.
template <int kType, bool kTransposedA, bool kTransposedB, bool kAccumulate, int kCount>
DEVICE void wgmma_shared(Fragment (&d)[kCount], u32 a, u32 b) {
  // The 128-byte swizzle, and 1024 bytes from eight lines to the next eight.
  constexpr unsigned long long kUpperHalf = 0x4000004000000000ull;
#define NUMBERS_1 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FRAGMENTS_1 SIXTEEN("+f", d[0].values)
#define NUMBERS_2 \
  NUMBERS_1 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FRAGMENTS_2 FRAGMENTS_1, SIXTEEN("+f", d[1].values)
#define NUMBERS_3 \
  NUMBERS_2 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FRAGMENTS_3 FRAGMENTS_2, SIXTEEN("+f", d[2].values)
#define NUMBERS_4 \
  NUMBERS_3 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FRAGMENTS_4 FRAGMENTS_3, SIXTEEN("+f", d[3].values)
#define NUMBERS_5 \
  NUMBERS_4 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define FRAGMENTS_5 FRAGMENTS_4, SIXTEEN("+f", d[4].values)
#define NUMBERS_6 \
  NUMBERS_5 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FRAGMENTS_6 FRAGMENTS_5, SIXTEEN("+f", d[5].values)
#define NUMBERS_7                                                                            \
  NUMBERS_6                                                                                  \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
  "%111"
#define FRAGMENTS_7 FRAGMENTS_6, SIXTEEN("+f", d[6].values)
#define NUMBERS_8                                                                          \
  NUMBERS_7                                                                                \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"
#define FRAGMENTS_8 FRAGMENTS_7, SIXTEEN("+f", d[7].values)
#define PRODUCT(count, width, rest)                                              \
  if constexpr (kCount == count) {                                               \
    WGMMA(width, NUMBERS_##count rest : FRAGMENTS_##count : "l"(kUpperHalf | a), \
          "l"(kUpperHalf | b), "n"(int{kAccumulate}), "n"(int{kTransposedA}),    \
          "n"(int{kTransposedB}))                                                \
  }
  PRODUCT(1, 32, "}, %16, %17, %18, 1, 1, %19, %20;")
  PRODUCT(2, 64, "}, %32, %33, %34, 1, 1, %35, %36;")
  PRODUCT(3, 96, "}, %48, %49, %50, 1, 1, %51, %52;")
  PRODUCT(4, 128, "}, %64, %65, %66, 1, 1, %67, %68;")
  PRODUCT(5, 160, "}, %80, %81, %82, 1, 1, %83, %84;")
  PRODUCT(6, 192, "}, %96, %97, %98, 1, 1, %99, %100;")
  PRODUCT(7, 224, "}, %112, %113, %114, 1, 1, %115, %116;")
  PRODUCT(8, 256, "}, %128, %129, %130, 1, 1, %131, %132;")
}
#endif
