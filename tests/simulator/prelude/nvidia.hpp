// Stands in for the wrappers of PTX in templates/arch/sm80/ and sm90/.
#pragma once

#include "common.hpp"

// A source may begin with another version.
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0

#define KERNEL(threads, blocks) EXPORTED_KERNEL(threads)
#define SHARED_MEMORY(name, bytes) char* const name = sim::shared_memory(0)
#define ARGS const Args parameter

inline int thread_index() { return static_cast<int>(sim::thread_x()); }
#define block_index() (sim::block_y() * kGridWidth + sim::block_x())
inline void await_earlier_kernels() {}
inline void prefetch(const void*) {}
inline void barrier() { sim::block_barrier(); }
inline void atomic_max(unsigned* shared, unsigned x) { *shared = *shared > x ? *shared : x; }
inline bool any_lane(bool vote) { return sim::ballot(vote) != 0; }
inline int first_lane(bool vote) { return __builtin_ctzll(sim::ballot(vote) | 1ULL << 32); }
inline int uniform(int x) { return sim::read_first_lane(x); }

inline float as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned as_bits(float x) { return __builtin_bit_cast(unsigned, x); }
inline float shuffle_xor(float x, int lanes) {
  return as_float(sim::read_lane(as_bits(x), sim::thread_x() ^ lanes));
}

inline float larger(float a, float b) { return __builtin_fmaxf(a, b); }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float log_2(float x) { return sim::flushed_log2(x); }
inline float power_of_2(float x) { return sim::flushed_exp2(x); }
inline float reciprocal(float x) { return sim::flushed_reciprocal(x); }

// With the 11 bits that PTX promises.
inline float rough_tanh(float x) {
  const float exact = 1 - 2 / (1 + power_of_2(x * 2.88539008F));
  return as_float((as_bits(exact) + 0x1000) & ~0x1fffU);
}

// cvt.rn rounds to nearest even, and turns every NaN into 0x7fff.
inline unsigned f16_bits(float x) {
  return x != x ? 0x7fff : __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}
inline unsigned bf16_bits(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline unsigned pack_f16(float a, float b) { return f16_bits(a) | f16_bits(b) << 16; }
inline unsigned pack_bf16(float a, float b) { return bf16_bits(a) | bf16_bits(b) << 16; }
inline float widen_f16(unsigned short x) { return __builtin_bit_cast(_Float16, x); }

inline unsigned larger_halves(unsigned a, unsigned b) {
  const auto half = [&](unsigned mask) { return (a & mask) > (b & mask) ? a & mask : b & mask; };
  return half(0xffff) | half(0xffff0000);
}

constexpr int kSimulatedF16 = 2;  // kernels::kF16

template <int kType>
void mma_m16n8(float* d, const unsigned* a, unsigned b0, unsigned b1) {
  const unsigned b[] = {b0, b1};
  sim::matrix_product(sim::MatrixInstruction::kMmaM16N8K16, kType == kSimulatedF16, a, b, d);
}

inline void load_matrices(unsigned* words, const char* line) {
  sim::load_four_matrices(words, line, false);
}
inline void load_matrices_transposed(unsigned* words, const char* line) {
  sim::load_four_matrices(words, line, true);
}

inline void copy_async(char* to, const void* from, bool read) { sim::start_copy(to, from, read); }
inline void commit_copies() { sim::commit_copy_group(); }
template <int kPending>
void wait_for_copies() {
  sim::wait_for_copy_groups(kPending);
}

// Those of wgmma.hpp. The fences order accesses and change no value.
inline unsigned shared_address(const char* address) { return sim::shared_offset(address); }
inline void warpgroup_barrier() { sim::warpgroup_vote(false); }
#define store_matrices_transposed sim::store_four_matrices_transposed
inline void wgmma_fence() {}
inline void async_proxy_fence() {}
inline void pin(float&) {}
inline void pin(unsigned&) {}
inline void wgmma_commit() { sim::commit_warpgroup_products(); }
template <int kPending>
void wgmma_wait() {
  sim::wait_for_warpgroup_products(kPending);
}

template <int kType, int kWidth, bool kTransposed, bool kAccumulate>
void wgmma(float* d, float* more, const unsigned* a, unsigned descriptor) {
  sim::start_warpgroup_product({kType == kSimulatedF16,
                                kTransposed,
                                kAccumulate,
                                kWidth,
                                descriptor,
                                {a[0], a[1], a[2], a[3]},
                                d,
                                more});
}
template <int kType>
void wgmma_with_sums(float* d, float* sums, const unsigned* a, unsigned descriptor) {
  wgmma<kType, 40, true, true>(d, sums, a, descriptor);
}

// Those of shared_wgmma.hpp.
template <int kType, bool kTransposedA, bool kTransposedB, bool kAccumulate, int kCount,
          typename Fragment>
void wgmma_shared(Fragment (&d)[kCount], unsigned a, unsigned b) {
  float* sums = reinterpret_cast<float*>(d);
  sim::start_warpgroup_product({kType == kSimulatedF16,
                                kTransposedB,
                                kAccumulate,
                                32 * kCount,
                                b,
                                {},
                                sums,
                                sums + 16,
                                true,
                                kTransposedA,
                                a,
                                thread_index() / 32 % 4});
}
template <typename Map>
void copy_lines(char* to, const Map& map, int lines, int element, int line, int inner, int outer,
                void* barrier) {
  sim::start_lines_copy(to, &map, lines, {element, line, inner, outer}, barrier);
}
template <typename Map>
void prefetch_map(const Map&) {}
template <int kCount>
void give_registers() {}
template <int kCount>
void take_registers() {}

// Those of tma.hpp and barriers.hpp. The macro reads constants that the source defines later.
#define build_tensor_map(map, ...) \
  sim::store_tensor_map(map, {__VA_ARGS__, kMapUnitBytes, kAtomDims, kBoxPositions})
inline void acquire_tensor_map(const void*) {}
#define copy_box sim::start_box_copy
#define copy_bulk sim::start_bulk_copy
#define init_barrier sim::init_phase_barrier
#define wait_for_phase sim::wait_for_parity
inline void arrive(void* barrier) { sim::arrive_at(barrier, 0); }
inline void arrive_expecting(void* barrier, int bytes) { sim::arrive_at(barrier, bytes); }

inline unsigned count_round(unsigned* counter, unsigned period) {
  const unsigned before = *counter;
  *counter = before + 1 >= period ? 0 : before + 1;
  return before;
}
inline unsigned from_lane(unsigned x, int lane) { return sim::read_lane(x, lane); }

// Not lane 0, which a kernel may not count on.
inline bool elect() { return sim::ballot(true) != 0 && sim::thread_x() % 32 == 7; }
