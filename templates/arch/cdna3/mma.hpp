// An instruction is 8 deep, so two make one product. Which depth is called which does not matter
// while A and B agree, so half h of the wave supplies depths 8h..8h+7.
#include "templates/arch/cdna3/lanes.hpp"

constexpr int kInstructionsOfMma = 2;  // on the matrix cores

template <int kType>
DEVICE void mfma(Vector<float, 16>& sum, Vector<u32, 2> owned, Vector<u32, 2> streamed) {
  if constexpr (kType == kF16) {
    using Line = Vector<_Float16, 4>;
    sum = __builtin_amdgcn_mfma_f32_32x32x8f16(__builtin_bit_cast(Line, streamed),
                                               __builtin_bit_cast(Line, owned), sum, 0, 0, 0);
  } else {
    using Line = Vector<short, 4>;
    sum = __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(__builtin_bit_cast(Line, streamed),
                                                   __builtin_bit_cast(Line, owned), sum, 0, 0, 0);
  }
}

template <int kType>
DEVICE void mma(Vector<float, 16>& sum, Vector<u32, 4> owned, Vector<u32, 4> streamed) {
  mfma<kType>(sum, owned.lo, streamed.lo);
  mfma<kType>(sum, owned.hi, streamed.hi);
}
