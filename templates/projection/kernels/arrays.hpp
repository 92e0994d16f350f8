// Single numbers in global memory.
#include "templates/device/matrix.hpp"
#include "templates/projection/kernels/args.hpp"

using namespace attnjit::kernels::projection;

DEVICE Offset offset_of(const Array& array, int outer, int line, int position) {
  return times(outer, array.outer) + times(line, array.line) + times(position, array.position);
}

// Of any float type. It has no branch, so that the loads of a loop can be in flight together. That
// needs readable `data` in an absent array too.
DEVICE float read(const Array& array, Offset offset, float if_absent = 0) {
  const int is_wide = array.type == kF32 ? 1 : 0;
  const u16* halves = static_cast<const u16*>(array.data) + offset * (1 + is_wide);
  const u32 low = halves[0], high = halves[is_wide];
  const float value =
      array.type == kF16 ? widen<kF16>(low, 0) : as_float(high << 16 | low * is_wide);
  return array.type == kNone ? if_absent : value;
}

DEVICE float read_mask(const Array& mask, int line, int position) {
  const Offset offset = offset_of(mask, 0, line, position);
  if (mask.type == kNone) return 1;
  if (mask.type != kBool) return read(mask, offset);
  return static_cast<const unsigned char*>(mask.data)[offset] != 0 ? 1 : 0;
}

// Where a row of the GEMM's operand has the larger term of this depth. The smaller is kMmaK
// further.
template <int kTerms>
DEVICE u16* operand_place(char* operand, Offset row, int padded, u32 depth) {
  return reinterpret_cast<u16*>(operand) + row * padded * kTerms + depth / kMmaK * kTerms * kMmaK +
         depth % kMmaK;
}

// Writes an even depth and the next one there.
template <int kTerms>
DEVICE void store_operand_pair(u16* place, float a, float b) {
  u32 pairs[kTerms];
  Format<kF16, kTerms>::split(pairs, a, b);
#pragma unroll
  for (int t = 0; t < kTerms; ++t) store_global(place + t * kMmaK, Words<1>{{pairs[t]}});
}

// The exponent of a float that is not negative, and 2 to such a power.
DEVICE int exponent_of(float x) { return static_cast<int>(as_bits(x) >> 23) - 127; }
DEVICE float two_to(int exponent) { return as_float(static_cast<u32>(exponent + 127) << 23); }
