// The PTX instructions that the kernels use, for sm_80 and later. No CUDA header is needed.

using u16 = unsigned short;
using u32 = unsigned;

template <int kCount>
struct alignas(kCount < 4 ? kCount * 4 : 16) Words {
  u32 words[kCount];

  void assign(const Words& other) { *this = other; }
};

#define LAMBDA
#define LINKED DEVICE

#ifndef ATTNJIT_SIMULATOR
#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define SHARED_MEMORY(name, bytes) extern __shared__ __align__(1024) char name[]
#define ARGS const __grid_constant__ Args parameter

DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
DEVICE u32 block_index() { return blockIdx.y * kGridWidth + blockIdx.x; }
DEVICE void barrier() { __syncthreads(); }
DEVICE bool any_lane(bool x) { return __any_sync(~0u, x); }
DEVICE int first_lane(bool x) { return __clz(__brev(__ballot_sync(~0u, x))); }  // 32 if none
DEVICE void atomic_max(u32* shared, u32 x) { atomicMax(shared, x); }
DEVICE float shuffle_xor(float x, int lanes) { return __shfl_xor_sync(~0u, x, lanes); }

// From sm_90 on, a kernel starts while the one before it is still ending, so it must call this
// before it touches global memory. Letting it start any sooner crowds its blocks onto few SMs.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts to bring 64 bytes or more to the last-level cache.
DEVICE void prefetch(const void* p) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(p)));
}

// Tells the compiler that all lanes hold the same value.
DEVICE int uniform(int x) { return __shfl_sync(~0u, x, 0); }

DEVICE float as_float(u32 x) { return __uint_as_float(x); }
DEVICE u32 as_bits(float x) { return __float_as_uint(x); }
DEVICE float larger(float a, float b) { return fmaxf(a, b); }
DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE float log_2(float x) { return __log2f(x); }

DEVICE float power_of_2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float widen_f16(u16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}

// `a` goes to the low half.
DEVICE u32 pack_f16(float a, float b) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(b), "f"(a));
  return pair;
}
DEVICE u32 pack_bf16(float a, float b) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(b), "f"(a));
  return pair;
}

// The larger of each half, of two pairs of 16-bit numbers that are not negative. NaN is largest.
DEVICE u32 larger_halves(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 900
  asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#else
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#endif
  return a;
}

// Adds four floats to memory that only this thread uses, without waiting for them to be read.
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
#define ADDS_IN_MEMORY
DEVICE void add_global(void* to, const Words<4>& x) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
               "f"(as_float(x.words[0])), "f"(as_float(x.words[1])), "f"(as_float(x.words[2])),
               "f"(as_float(x.words[3])));
}
#endif

// d += a b, for 16 x 8 floats, 16 deep.
template <int kType>
DEVICE void mma_m16n8(float* d, const u32* a, u32 b0, u32 b1) {
#define MMA(type)                                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32" type                           \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kType == kF16) {
    MMA(".f16.f16");
  } else {
    MMA(".bf16.bf16");
  }
}

DEVICE u32 shared_address(const void* p) { return static_cast<u32>(__cvta_generic_to_shared(p)); }

// Four 8 x 8 matrices. Lane 8m + r gives the address of line r of matrix m.
DEVICE void load_matrices(u32* words, const char* line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(line)));
}
DEVICE void load_matrices_transposed(u32* words, const char* line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(line)));
}

// Starts to copy 16 bytes to shared memory, or to write 16 zeros there if `read` is false.
DEVICE void copy_async(char* to, const void* from, bool read) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(read ? 16 : 0));
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}
#endif

// Hides how a pointer to global memory was made, so that the compiler keeps it in registers and
// does not rebuild it in the inner loop.
template <typename T>
DEVICE T* settled(T* pointer) {
#ifndef ATTNJIT_SIMULATOR
  auto address = __cvta_generic_to_global(pointer);
  asm("" : "+l"(address));
  pointer = static_cast<T*>(__cvta_global_to_generic(address));
#endif
  return pointer;
}

template <int kCount>
DEVICE void load_global(Words<kCount>& to, const void* from) {
  to = *static_cast<const Words<kCount>*>(from);
}
template <int kCount>
DEVICE void store_global(void* to, const Words<kCount>& from) {
  *static_cast<Words<kCount>*>(to) = from;
}

// As many 16-bit numbers as a lane has owned positions.
DEVICE u32 load_owned(const u16* from) { return *reinterpret_cast<const u32*>(from); }
DEVICE void store_owned(u16* to, u32 pair) { *reinterpret_cast<u32*>(to) = pair; }

template <typename T>
DEVICE void complete(T& /*x*/) {}
DEVICE u32 pack_bf16_quickly(float a, float b) { return pack_bf16(a, b); }
