// Products of a wave's rows with squares of packed weights.
#include <arch/streamed>

#include "templates/pair/kernels/channels.hpp"
#include "templates/projection/kernels/arrays.hpp"
#include "templates/tile/products.hpp"

// A smaller term is kept this much larger, since MI200 takes subnormal float16 as zero.
constexpr float kLift = 0x1p11f;

template <int kTermCount>
struct LiftedFormat {
  static constexpr int kType = kF16, kTerms = kTermCount;

  static DEVICE void split(u32 (&pairs)[kTerms], float a, float b) {
    const auto kept = [](float x) LAMBDA {
      return kArch.flushes_f16 && kTerms == 2 && magnitude(x) < 0x1p-14f ? 0 : x;
    };
    pairs[0] = pack_f16(kept(a), kept(b));
    if constexpr (kTerms == 2) {
      pairs[1] =
          pack_f16((a - widen<kF16>(pairs[0], 0)) * kLift, (b - widen<kF16>(pairs[0], 1)) * kLift);
    }
  }
};

// kSquare channels of a wave's rows, in the order of pair/kernels/channels.hpp.
template <int kTiles = 1>
using SquareSums = AccumulatorTile<kTiles, kSquare>;
template <int kTerms, int kTiles = 1>
using SquareOperand = OperandTile<LiftedFormat<kTerms>, kTiles, kSquare>;

constexpr int kSquareChunks = kSquare / kMmaK, kSquareFragments = kSquare / kMmaN;

enum Memory { kGlobal, kShared };

// A square is [term][chunk of the depth][fragment][lane][word].
template <Memory kMemory>
DEVICE Operand load_streamed(const char* square, int term, int chunk, int fragment) {
  const int operand = (term * kSquareChunks + chunk) * kSquareFragments + fragment;
  const auto* from = reinterpret_cast<const Words<kOperandWords>*>(square) +
                     (operand * kOperandLanes + lane_index() % kOperandLanes);
  if constexpr (kMemory == kShared) return as_streamed(*from);
  Words<kOperandWords> stored;
  load_global(stored, from);
  return as_streamed(stored);
}

// sums += rows x square. With two terms a square is summed apart, since matrix cores may truncate.
template <Memory kMemory, int kTiles, int kTerms>
DEVICE void multiply_square(SquareSums<kTiles>& sums, const SquareOperand<kTerms, kTiles>& rows,
                            const char* square) {
  const auto streamed = [&](int term, int chunk, int fragment) LAMBDA {
    return load_streamed<kMemory>(square, term, chunk, fragment);
  };
  if constexpr (kTerms == 1) {
    multiply_tiles<false>(sums, rows, streamed);
    // Doubled operands of many squares, all loaded ahead, would not fit the registers.
    if constexpr (kArch.doubled_operands)
      complete(sums.fragments[kTiles - 1][kSquareFragments - 1]);
  } else {
#pragma unroll
    for (int i = 0; i < kSquareFragments * kTiles; ++i) {
      const int f = i / kTiles, t = i % kTiles;
      Fragment product = {};
#pragma unroll
      for (int c = 0; c < kSquareChunks; ++c) {
        mma<kF16>(product, rows.operand(t, c, 1), streamed(0, c, f));
        mma<kF16>(product, rows.operand(t, c, 0), streamed(1, c, f));
      }
#pragma unroll
      for (int e = 0; e < kPerLane; ++e) product[e] *= 1 / kLift;
      if constexpr (kArch.doubled_operands) complete(product);
#pragma unroll
      for (int c = 0; c < kSquareChunks; ++c)
        mma<kF16>(product, rows.operand(t, c, 0), streamed(0, c, f));
#pragma unroll
      for (int e = 0; e < kPerLane; ++e) sums.fragments[t][f][e] += product[e];
      complete(sums.fragments[t][f]);
    }
  }
}

// One group of weights with this depth.
template <int kTerms>
struct Group {
  const char* data;

  DEVICE Group(const char* weights, int depth, int number)
      : data(weights + times(number, group_bytes(depth, kTerms))) {}

  DEVICE const char* square(int number) const {
    return data + sizeof(GroupHeader) + number * kTerms * kTermOfSquareBytes;
  }
  DEVICE const GroupHeader& header() const { return *reinterpret_cast<const GroupHeader*>(data); }
};
