// WMMA on RDNA4: 16 streamed by 16 owned positions, 16 deep, in a wave of 32.
//
//   A (streamed)  lane 16h + r holds line r, depths 4h..4h+3 and 8+4h..8+4h+3
//   B (owned)     lane 16h + c holds position c, the same depths
//   D             register i of lane 16h + c holds line 8h + i, position c
//
// Which depth is called which does not matter while A and B agree, so half h supplies 8h..8h+7.
#include "templates/device/basics.hpp"

constexpr int kInstructionsOfMma = 1;  // on the matrix cores

DEVICE int line_slot(int line) { return line; }
DEVICE int slot_line(int slot) { return slot; }

DEVICE u32 other_half(u32 x) {
  return __builtin_amdgcn_permlanex16(x, x, 0x76543210u, 0xfedcba98u, false, false);
}

template <int kType>
DEVICE void mma(Vector<float, 8>& sum, Vector<u32, 4> owned, Vector<u32, 4> streamed) {
  if constexpr (kType == kF16) {
    using Line = Vector<_Float16, 8>;
    sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(__builtin_bit_cast(Line, streamed),
                                                           __builtin_bit_cast(Line, owned), sum);
  } else {
    using Line = Vector<short, 8>;
    sum = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(__builtin_bit_cast(Line, streamed),
                                                            __builtin_bit_cast(Line, owned), sum);
  }
}
