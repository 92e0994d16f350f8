// What measuring and packing share.
//
// Every product takes float16, which has TF32's mantissa. For the range, each norm's result and
// each matrix is scaled by a power of two. That follows from the weights alone: a normalised vector
// of K numbers has the length sqrt(K) at most, whatever the input.
#include "templates/pair/kernels/channels.hpp"
#include "templates/pair/kernels/weights.hpp"

using namespace attnjit::kernels::pair::weights;

// Reads kCount elements, with all loads in flight at once.
template <int kCount, typename Locate>
DEVICE void read_all(float (&values)[kCount], const Array& array, Locate offset) {
  u32 bits[kCount];
  if (array.type == kF32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits[i] = static_cast<const u32*>(array.data)[offset(i)];
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits[i] = static_cast<const u16*>(array.data)[offset(i)];
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = value_of(bits[i], array.type);
}

// The largest of the threads' numbers, none of which is negative.
DEVICE float block_max(u32* shared, float x) {
  if (thread_index() == 0) *shared = 0;
  barrier();
  if (x > 0) atomic_max(shared, as_bits(x));
  barrier();
  return as_float(*shared);
}

// The power of two that brings `top` to between half of `limit` and `limit`, a power of two itself.
DEVICE float scale_for(float top, float limit) {
  const int exponent = smaller(static_cast<int>(as_bits(larger(top, 0x1p-40f)) >> 23), 127 + 40);
  return as_float(static_cast<u32>(2 * 127 - 1 - exponent) << 23) * limit;
}
