// The compiler builtins that all AMD targets share. No HIP header is needed.

#ifndef ATTNJIT_SIMULATOR
#define DEVICE __attribute__((device, always_inline)) inline
#define LINKED __attribute__((device, always_inline))
#define SHARED_MEMORY(name, bytes) __attribute__((shared, aligned(16))) char name[bytes]
#define GLOBAL __attribute__((address_space(1)))
#else
#define LINKED DEVICE
#define GLOBAL
#endif
#define LAMBDA __attribute__((always_inline))
#define ARGS const Args parameter

using u16 = unsigned short;
using u32 = unsigned;
template <typename T, int kCount>
using Vector = T __attribute__((ext_vector_type(kCount)));

template <int kCount>
struct __attribute__((packed, aligned(kCount < 4 ? kCount * 4 : 16))) Words {
  Vector<u32, kCount> words;

  // A plain assignment is a memcpy, which can keep a value out of registers.
  DEVICE void assign(const Words& other) { words = other.words; }
};

DEVICE int thread_index() { return static_cast<int>(__builtin_amdgcn_workitem_id_x()); }
DEVICE u32 block_index() {
  return __builtin_amdgcn_workgroup_id_y() * kGridWidth + __builtin_amdgcn_workgroup_id_x();
}

// A pointer that may be to shared memory gives a flat access, which every wait for that waits for.
template <int kCount>
DEVICE void load_global(Words<kCount>& to, const void* from) {
  to.words = ((const GLOBAL Words<kCount>*)from)->words;
}
template <int kCount>
DEVICE void store_global(void* to, const Words<kCount>& from) {
  ((GLOBAL Words<kCount>*)to)->words = from.words;
}

// As many 16-bit numbers as a lane has owned positions.
DEVICE u32 load_owned(const u16* from) { return *(const GLOBAL u16*)from; }
DEVICE void store_owned(u16* to, u32 pair) { *(GLOBAL u16*)to = static_cast<u16>(pair); }

// There is no such instruction. Touch, in the pair layers, loads instead.
DEVICE void prefetch(const void* /*address*/) {}

// These belong to capabilities that no AMD target lists, so they are only named.
DEVICE void commit_copies();
template <int kPending>
DEVICE void wait_for_copies();
DEVICE float rough_tanh(float x);
DEVICE u32 larger_halves(u32 a, u32 b);
template <int kType, typename T>
DEVICE void mma_with_ones(float* sums, T owned);

DEVICE void atomic_max(u32* shared, u32 x) { __atomic_fetch_max(shared, x, __ATOMIC_RELAXED); }

template <typename T>
DEVICE T* settled(T* pointer) {
  return pointer;
}

// Tells the compiler that all lanes hold the same value.
DEVICE int uniform(int x) { return __builtin_amdgcn_readfirstlane(x); }

DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The compiler must have `x` here, and takes it to have changed. So it neither puts off computing
// it, nor keeps what follows from it in registers throughout a loop.
template <typename T>
DEVICE void pin([[maybe_unused]] T& x) {
#ifndef ATTNJIT_SIMULATOR
  asm volatile("" : "+v"(x));
#endif
}

// The same, and no later load starts before this.
template <typename T>
DEVICE void complete(T& x) {
  pin(x);
  __builtin_amdgcn_sched_barrier(0);
}

// Without this, the compiler sinks earlier loads below the products that should hide them.
DEVICE void start_loads() { __builtin_amdgcn_sched_barrier(0); }

DEVICE unsigned long long ballot(bool x) {
#if WAVE_SIZE == 64
  return __builtin_amdgcn_ballot_w64(x);
#else
  return __builtin_amdgcn_ballot_w32(x);
#endif
}
DEVICE bool any_lane(bool x) { return ballot(x) != 0; }
DEVICE int first_lane(bool x) { return any_lane(x) ? __builtin_ctzll(ballot(x)) : WAVE_SIZE; }

DEVICE float as_float(u32 x) { return __builtin_bit_cast(float, x); }
DEVICE u32 as_bits(float x) { return __builtin_bit_cast(u32, x); }
DEVICE float power_of_2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float log_2(float x) { return __builtin_amdgcn_logf(x); }
DEVICE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float larger(float a, float b) { return __builtin_fmaxf(a, b); }
DEVICE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// The x of the lane whose number differs from this one's in the bits kMask. Within 16 lanes, five
// masks are patterns of DPP, which needs no trip through the hardware of shared memory.
template <int kMask>
DEVICE float from_xor_lane(float x) {
  constexpr int kPattern = kMask == 1    ? 0xb1   // quad_perm:[1,0,3,2]
                           : kMask == 2  ? 0x4e   // quad_perm:[2,3,0,1]
                           : kMask == 3  ? 0x1b   // quad_perm:[3,2,1,0]
                           : kMask == 7  ? 0x141  // row_half_mirror
                           : kMask == 15 ? 0x140  // row_mirror
                                         : 0;
  const int bits = static_cast<int>(as_bits(x));
  if constexpr (kPattern != 0) {
    return as_float(__builtin_amdgcn_update_dpp(0, bits, kPattern, 0xf, 0xf, true));
  } else {
    return as_float(__builtin_amdgcn_ds_bpermute((thread_index() % WAVE_SIZE ^ kMask) * 4, bits));
  }
}

DEVICE u32 low_halves(u32 a, u32 b) { return __builtin_amdgcn_perm(b, a, 0x05040100u); }
DEVICE u32 high_halves(u32 a, u32 b) { return __builtin_amdgcn_perm(b, a, 0x07060302u); }

DEVICE float widen_f16(u16 x) { return __builtin_bit_cast(_Float16, x); }
DEVICE u32 pack_f16(float a, float b) {
  return __builtin_bit_cast(
      u32, Vector<_Float16, 2>{static_cast<_Float16>(a), static_cast<_Float16>(b)});
}

#ifdef __gfx950__
DEVICE u32 pack_bf16(float a, float b) {
  using Pair = Vector<__bf16, 2>;
  return __builtin_bit_cast(u32, __builtin_convertvector(Vector<float, 2>{a, b}, Pair));
}
DEVICE u32 pack_bf16_quickly(float a, float b) { return pack_bf16(a, b); }
#else
DEVICE u32 round_to_bf16(float x) {
  return __builtin_isnan(x) ? 0x7fc00000u : as_bits(x) + 0x7fffu + (as_bits(x) >> 16 & 1);
}
DEVICE u32 pack_bf16(float a, float b) { return high_halves(round_to_bf16(a), round_to_bf16(b)); }

// A third of the instructions, for values that the kernel computed: ties round away from zero.
DEVICE u32 pack_bf16_quickly(float a, float b) {
  return high_halves(as_bits(a) + 0x8000u, as_bits(b) + 0x8000u);
}
#endif
