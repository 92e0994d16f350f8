// The AMD builtins that the kernels call.
#pragma once

#include "common.hpp"

#define KERNEL(threads, waves_per_simd) EXPORTED_KERNEL(threads)
#define SHARED_MEMORY(name, bytes) char* const name = sim::shared_memory(bytes)

#define __builtin_amdgcn_workitem_id_x sim::thread_x
#define __builtin_amdgcn_workgroup_id_x sim::block_x
#define __builtin_amdgcn_workgroup_id_y sim::block_y
#define __builtin_amdgcn_s_barrier sim::block_barrier
#define __builtin_amdgcn_readfirstlane sim::read_first_lane
#define __builtin_amdgcn_ballot_w64 sim::ballot
#define __builtin_amdgcn_ballot_w32(vote) static_cast<unsigned>(sim::ballot(vote))
#define __builtin_amdgcn_exp2f sim::flushed_exp2
#define __builtin_amdgcn_logf sim::flushed_log2
#define __builtin_amdgcn_rcpf sim::flushed_reciprocal

// These order memory or instructions, and change no value.
#define __builtin_amdgcn_fence(...) static_cast<void>(0)
#define __builtin_amdgcn_sched_barrier(...) static_cast<void>(0)
#define __builtin_amdgcn_sched_group_barrier(...) static_cast<void>(0)
#define __builtin_amdgcn_iglp_opt(...) static_cast<void>(0)
#define __builtin_amdgcn_s_setprio(...) static_cast<void>(0)

// Byte i of the result is byte selector[i] of high:low. Selectors above 7 are not modelled.
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selector) {
  if ((selector & 0xf8f8f8f8) != 0) __builtin_trap();
  const unsigned long long both = static_cast<unsigned long long>(high) << 32 | low;
  return (both >> (selector & 7) * 8 & 0xff) | (both >> (selector >> 8 & 7) * 8 & 0xff) << 8 |
         (both >> (selector >> 16 & 7) * 8 & 0xff) << 16 |
         (both >> (selector >> 24) * 8 & 0xff) << 24;
}

inline int __builtin_amdgcn_ds_bpermute(int address, int value) {
  return static_cast<int>(sim::read_lane(value, static_cast<unsigned>(address) / 4));
}

// Only quad_perm, row_mirror and row_half_mirror are modelled, with all rows and banks enabled.
inline int __builtin_amdgcn_update_dpp(int /*old*/, int value, int pattern, int rows, int banks,
                                       bool) {
  if (rows != 15 || banks != 15 || (pattern > 0xff && pattern / 2 != 0x140 / 2)) __builtin_trap();
  const unsigned lane = sim::thread_x(), last = pattern == 0x140 ? 15 : pattern == 0x141 ? 7 : 3;
  const unsigned within = last == 3 ? pattern >> lane % 4 * 2 & 3 : last - (lane & last);
  return static_cast<int>(sim::read_lane(value, (lane & ~last) | within));
}

// Lane i of each row of 16 reads the lane of the other row that nibble i of high:low names.
inline unsigned __builtin_amdgcn_permlanex16(unsigned /*old*/, unsigned value, unsigned low,
                                             unsigned high, bool, bool) {
  const unsigned lane = sim::thread_x() % 32;
  const unsigned nibble = (lane % 16 < 8 ? low : high) >> lane % 8 * 4 & 15;
  return sim::read_lane(value, (~lane & 16) | nibble);
}

template <typename T, int kCount>
using Registers = T __attribute__((ext_vector_type(kCount)));

#define SIMULATED_PRODUCT(name, instruction, f16, Element, elements, sums)                  \
  inline auto name(Registers<Element, elements> a, decltype(a) b, Registers<float, sums> d, \
                   int = 0, int = 0, int = 0) {                                             \
    sim::matrix_product(sim::MatrixInstruction::instruction, f16, &a, &b, &d);              \
    return d;                                                                               \
  }
SIMULATED_PRODUCT(__builtin_amdgcn_mfma_f32_32x32x8f16, kMfma32x32x8, true, _Float16, 4, 16)
SIMULATED_PRODUCT(__builtin_amdgcn_mfma_f32_32x32x8bf16_1k, kMfma32x32x8, false, short, 4, 16)
SIMULATED_PRODUCT(__builtin_amdgcn_mfma_f32_32x32x16_f16, kMfma32x32x16, true, _Float16, 8, 16)
SIMULATED_PRODUCT(__builtin_amdgcn_mfma_f32_32x32x16_bf16, kMfma32x32x16, false, __bf16, 8, 16)
SIMULATED_PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32, kWmmaRdna3, true, _Float16, 16, 8)
SIMULATED_PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32, kWmmaRdna3, false, short, 16, 8)
SIMULATED_PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, kWmmaRdna4, true, _Float16, 8,
                  8)
SIMULATED_PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12, kWmmaRdna4, false, short, 8, 8)

// CDNA1's product has the lanes of the one that is 8 deep, each with two depths in place of four.
inline auto __builtin_amdgcn_mfma_f32_32x32x4bf16(Registers<short, 2> a, Registers<short, 2> b,
                                                  Registers<float, 16> d, int, int, int) {
  using Line = Registers<short, 4>;
  return __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(Line{a[0], a[1]}, Line{b[0], b[1]}, d);
}
