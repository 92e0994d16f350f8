// Threads, and numbers in memory and as operands.
#include <arch/intrinsics>

constexpr int kWaveSize = kArch.wave_size, kMmaM = kArch.mma_m, kMmaN = kArch.mma_n;
constexpr int kWarpgroupWaves = kArch.warpgroup_waves;
constexpr int kPerLane = kMmaN / 2;  // elements of a fragment

constexpr float kLog2E = 1.44269504088896340736f, kLn2 = 0.69314718055994530942f;

DEVICE float infinity() { return as_float(0x7f800000u); }
DEVICE float magnitude(float x) { return as_float(as_bits(x) & 0x7fffffffu); }
DEVICE int smaller(int a, int b) { return a < b ? a : b; }
DEVICE int lane_index() { return thread_index() & (kWaveSize - 1); }
DEVICE int wave_index() { return uniform(static_cast<u32>(thread_index()) / kWaveSize); }
DEVICE float sigmoid(float x) { return reciprocal(1 + power_of_2(x * -kLog2E)); }

// The sizes that an exact variant fixes, and 0 in a generic one. entry.hpp defines it.
LINKED __attribute__((const)) int fixed_size(int which);

DEVICE int size_or(int which, int given) {
  return fixed_size(which) != 0 ? fixed_size(which) : given;
}
DEVICE bool is_known_multiple(int which, int tile) {
  return fixed_size(which) != 0 && fixed_size(which) % tile == 0;
}

// Calls visit(round, item) for a thread's share of kItems. Thread kFirst takes the first.
template <int kItems, int kThreadCount, int kFirst = 0, typename Visit>
DEVICE void for_each_item(Visit visit) {
  u32 thread = thread_index();
  __builtin_assume(thread < kThreadCount);
  if constexpr (kFirst != 0) thread = (thread + kThreadCount - kFirst) % kThreadCount;
  constexpr int kRounds = ceil_div(kItems, kThreadCount);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const u32 item = round * kThreadCount + thread;
    if ((round + 1) * kThreadCount <= kItems || item < kItems) visit(round, item);
  }
}

template <int kType>
constexpr u32 kOnes = kType == kF16 ? 0x3c003c00u : 0x3f803f80u;

// Half 0 or 1 of a pair of 16-bit numbers.
template <int kType>
DEVICE float widen(u32 pair, int half) {
  if constexpr (kType == kF16) return widen_f16(static_cast<u16>(pair >> half * 16));
  return as_float(half == 0 ? pair << 16 : pair & 0xffff0000u);
}

template <int kType>
DEVICE u32 narrow(float a, float b) {
  return kType == kF16 ? pack_f16(a, b) : pack_bf16(a, b);
}

// pack_bf16_quickly() would round a NaN with every bit set to zero, so none may enter a kernel.
DEVICE float tame_nan(float x) { return x == x ? x : as_float(0x7fc00000u); }

// kCount neighbouring numbers as memory holds them, moved by one or two instructions.
template <int kType, int kCount>
struct AlignedArray : Words<kType == kF32 ? kCount : kCount / 2> {
  using Words<kType == kF32 ? kCount : kCount / 2>::words;

  DEVICE float operator[](int i) const {
    if constexpr (kType == kF32) return as_float(words[i]);
    return widen<kType>(words[i / 2], i % 2);
  }
  DEVICE void set_pair(int i, float a, float b) {
    if constexpr (kType == kF32) {
      words[i] = as_bits(a);
      words[i + 1] = as_bits(b);
    } else {
      words[i / 2] = narrow<kType>(a, b);
    }
  }
};

// An operand of a product: the sum of some 16-bit numbers, the largest first.
template <int kTypeCode, int kTermCount>
struct Format {
  static constexpr int kType = kTypeCode, kTerms = kTermCount;

  template <bool kComputed = true>
  static DEVICE void split(u32 (&pairs)[kTerms], float a, float b) {
#pragma unroll
    for (int t = 0; t < kTerms; ++t) {
      const bool quickly = kType == kBF16 && (kComputed || t > 0);
      pairs[t] = quickly ? pack_bf16_quickly(a, b) : narrow<kType>(a, b);
      a -= widen<kType>(pairs[t], 0);
      b -= widen<kType>(pairs[t], 1);
    }
  }

  // Elements 2i and 2i + 1 of an array.
  template <int kFrom, int kCount>
  static DEVICE void split(u32 (&pairs)[kTerms], const AlignedArray<kFrom, kCount>& array, int i) {
    if constexpr (kFrom == kType) {
      pairs[0] = array.words[i];
    } else {
      split<false>(pairs, array[2 * i], array[2 * i + 1]);
    }
  }
};
