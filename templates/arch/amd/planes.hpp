// Wide accesses to a planar tensor. A lane has 8 channels of one position at a time, but memory has
// the positions side by side. So each kPositions neighbouring lanes transpose what they hold:
//
//   lane        0        1                      0        1
//   word 0      a0 b0    a1 b1       <-->       a0 a1    b0 b1       a, b, c, d: channels
//   word 1      c0 d0    c1 d1                  c0 c1    d0 d1       0, 1: positions
#include <arch/layout>

template <int kPositions>
struct Planes {
  static constexpr int kWords = ceil_div(kPositions, 2), kAccesses = 8 / kPositions;
  using Channels = AlignedArray<kF16, 8>;

  u16* next;
  Offset plane;

  // `own` is the lane's position in its first channel.
  DEVICE Planes(u16* own, Offset stride)
      : next(own + (stride - 1) * (lane_index() % kPositions)), plane(stride) {}

  // The other half of the wave has the 8 channels between two of a lane's arrays.
  DEVICE u16* take_address(int access) {
    u16* address = next;
    next += (access + 1 == kAccesses ? 8 + kPositions : kPositions) * plane;
    return address;
  }

  template <int kBit>
  static DEVICE u32 from_partner(u32 word) {
    if constexpr (kBit == 4) return from_partner<3>(from_partner<7>(word));
    return as_bits(from_xor_lane<kBit>(as_float(word)));
  }

  // Exchanges this bit of the lane's number with that of the channel's.
  template <int kBit>
  static DEVICE void trade(Channels& array) {
    const bool upper = (lane_index() & kBit) != 0;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const u32 a = array.words[w];
      if constexpr (kBit == 1) {
        array.words[w] =
            __builtin_amdgcn_perm(from_partner<1>(a), a, upper ? 0x03020706u : 0x05040100u);
      } else if ((w & kBit / 2) == 0) {
        const u32 b = array.words[w + kBit / 2], other = from_partner<kBit>(upper ? a : b);
        array.words[w] = upper ? other : a;
        array.words[w + kBit / 2] = upper ? b : other;
      }
    }
  }

  static DEVICE void transpose(Channels& array) {
    if constexpr (kPositions >= 2) trade<1>(array);
    if constexpr (kPositions >= 4) trade<2>(array);
    if constexpr (kPositions >= 8) trade<4>(array);
  }

  // Each array is yet to be transposed.
  template <int kCount>
  DEVICE void load(Channels (&arrays)[kCount]) {
    Words<kWords> loaded[kCount][kAccesses];
#pragma unroll
    for (int i = 0; i < kCount * kAccesses; ++i) {
      Words<kWords>& to = loaded[i / kAccesses][i % kAccesses];
      if constexpr (kPositions == 1) {
        to.words[0] = load_owned(take_address(i % kAccesses));
      } else {
        load_global(to, take_address(i % kAccesses));
      }
    }
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        if constexpr (kPositions == 1) {
          arrays[r].words[w] = low_halves(loaded[r][2 * w].words[0], loaded[r][2 * w + 1].words[0]);
        } else {
          arrays[r].words[w] = loaded[r][w / kWords].words[w % kWords];
        }
      }
    }
    start_loads();
  }

  template <int kCount>
  DEVICE void store(Channels (&arrays)[kCount]) {
#pragma unroll
    for (Channels& array : arrays) {
      transpose(array);
#pragma unroll
      for (int access = 0; access < kAccesses; ++access) {
        if constexpr (kPositions == 1) {
          store_owned(take_address(access), array.words[access / 2] >> access % 2 * 16);
        } else {
          Words<kWords> part;
#pragma unroll
          for (int w = 0; w < kWords; ++w) part.words[w] = array.words[access * kWords + w];
          store_global(take_address(access), part);
        }
      }
    }
  }
};
