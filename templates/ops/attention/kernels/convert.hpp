// For the tf32 precision: float16 copies of k and v, which keep its 10 bits of mantissa at twice
// its rate. For the range, each column of a matrix is scaled by a power of two of its own. The
// forward kernel takes k's scales into q, and v's into the output.
#include "templates/ops/attention/kernels/constants.hpp"

struct Conversion {
  static constexpr int kPieces = kConverts ? kHeadDim / 8 : 1, kLines = kHelperThreads / kPieces;
  static constexpr int kBatch = 4;  // loads in flight

  Matrix<kF32, kHeadDim, true> from;
  Matrix<kF16, kHeadDim, true> to;
  u32* tops;  // the bits of each column's largest finite magnitude, in shared memory
  int column = thread_index() % kPieces * 8, line = thread_index() / kPieces;
  float factors[8];

  template <bool kWrites, bool kMeasures>
  DEVICE void scan(int length) {
    float largest[8] = {};
#pragma unroll 1
    for (int first = line; line < kLines && first < length; first += kBatch * kLines) {
      AlignedArray<kF32, 8> arrays[kBatch];
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        arrays[b].assign(from.load<8>(smaller(first + b * kLines, length - 1), column));
      }
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        float values[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float size = magnitude(arrays[b][i]);
          largest[i] = larger(largest[i], size < infinity() ? size : 0);
          values[i] = kWrites ? arrays[b][i] * factors[i] : 0;
        }
        if (kWrites && first + b * kLines < length) to.store(first + b * kLines, column, values);
      }
    }
    if constexpr (!kMeasures) return;
    barrier();
#pragma unroll
    for (int i = 0; i < 8; ++i) atomic_max(tops + column + i, as_bits(largest[i]));
    barrier();
  }

  // Brings the largest so far to between 2^11 and 2^12.
  DEVICE void choose_factors() {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 exponent = as_bits(larger(as_float(tops[column + i]), 0x1p-110f)) >> 23;
      factors[i] = as_float((2 * 127 + 11 - exponent) << 23);
    }
  }
};

// A block converts one matrix. It guesses the scales from the first keys, and converts a column
// again if a later key overflows.
DEVICE void convert(const Args& args, u32 block) {
  SHARED_MEMORY(shared, 512);
  const int which = take(block, 2);
  const BatchIndex batch = nth_matrix(block, args, true);
  if (batch.outer >= args.outers) return;
  Conversion c = {{which == 0 ? args.k : args.v, batch},
                  {which == 0 ? args.converted_k : args.converted_v, batch},
                  reinterpret_cast<u32*>(shared)};
  if (thread_index() < kHeadDim) c.tops[thread_index()] = 0;
  c.scan<false, true>(smaller(args.keys, Conversion::kLines));
  c.choose_factors();
  c.scan<true, true>(args.keys);
  bool overflows = false;
#pragma unroll
  for (int i = 0; i < 8; ++i) overflows |= as_float(c.tops[c.column + i]) * c.factors[i] > 65504;
  if (overflows) {
    c.choose_factors();
    c.scan<true, false>(args.keys);
  }
  float* scales = args.column_scales + (matrix_number(batch, args) * 2 + which) * kHeadDim;
#pragma unroll
  for (int i = 0; c.line == 0 && i < 8; ++i) {
    scales[c.column + i] = as_float(0x7f000000u - as_bits(c.factors[i]));
  }
}
