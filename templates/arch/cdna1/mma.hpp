// CDNA1 has the layout of CDNA3, with an instruction for bfloat16 that is 4 deep.
#include "templates/arch/cdna3/lanes.hpp"

constexpr int kInstructionsOfMma = 2;  // on the matrix cores; twice as many for bfloat16

template <int kType>
DEVICE void mfma(Vector<float, 16>& sum, Vector<u32, 2> owned, Vector<u32, 2> streamed) {
  if constexpr (kType == kF16) {
    using Line = Vector<_Float16, 4>;
    sum = __builtin_amdgcn_mfma_f32_32x32x8f16(__builtin_bit_cast(Line, streamed),
                                               __builtin_bit_cast(Line, owned), sum, 0, 0, 0);
  } else {
    using Line = Vector<short, 4>;
    const Line a = __builtin_bit_cast(Line, streamed), b = __builtin_bit_cast(Line, owned);
    sum = __builtin_amdgcn_mfma_f32_32x32x4bf16(a.lo, b.lo, sum, 0, 0, 0);
    sum = __builtin_amdgcn_mfma_f32_32x32x4bf16(a.hi, b.hi, sum, 0, 0, 0);
  }
}

template <int kType>
DEVICE void mma(Vector<float, 16>& sum, Vector<u32, 4> owned, Vector<u32, 4> streamed) {
  mfma<kType>(sum, owned.lo, streamed.lo);
  mfma<kType>(sum, owned.hi, streamed.hi);
}
