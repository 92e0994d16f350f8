// CDNA4 has the layout of CDNA3, with an instruction that is 16 deep.
#include "templates/arch/cdna3/lanes.hpp"

constexpr int kInstructionsOfMma = 1;  // on the matrix cores

template <int kType>
DEVICE void mma(Vector<float, 16>& sum, Vector<u32, 4> owned, Vector<u32, 4> streamed) {
  if constexpr (kType == kF16) {
    using Line = Vector<_Float16, 8>;
    sum = __builtin_amdgcn_mfma_f32_32x32x16_f16(__builtin_bit_cast(Line, streamed),
                                                 __builtin_bit_cast(Line, owned), sum, 0, 0, 0);
  } else {
    using Line = Vector<__bf16, 8>;
    sum = __builtin_amdgcn_mfma_f32_32x32x16_bf16(__builtin_bit_cast(Line, streamed),
                                                  __builtin_bit_cast(Line, owned), sum, 0, 0, 0);
  }
}
