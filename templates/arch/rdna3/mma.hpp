// WMMA on RDNA3: 16 streamed by 16 owned positions, 16 deep, in a wave of 32.
//
//   A (streamed)  lanes r and 16 + r both hold all of line r
//   B (owned)     lanes c and 16 + c both hold all of position c
//   D             register i of lane 16h + c holds line 2i + h, position c
//
// Line 8h + i is stored in slot 2i + h, which gives a lane 8 neighbours.
#include "templates/device/basics.hpp"

constexpr int kInstructionsOfMma = 1;  // on the matrix cores

DEVICE int line_slot(int line) { return (line & ~15) | (line & 7) << 1 | (line & 8) >> 3; }
DEVICE int slot_line(int slot) { return (slot & ~15) | (slot & 14) >> 1 | (slot & 1) << 3; }

DEVICE u32 other_half(u32 x) {
  return __builtin_amdgcn_permlanex16(x, x, 0x76543210u, 0xfedcba98u, false, false);
}

template <int kType>
DEVICE void mma(Vector<float, 8>& sum, Vector<u32, 8> owned, Vector<u32, 8> streamed) {
  if constexpr (kType == kF16) {
    using Line = Vector<_Float16, 16>;
    sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(__builtin_bit_cast(Line, streamed),
                                                     __builtin_bit_cast(Line, owned), sum);
  } else {
    using Line = Vector<short, 16>;
    sum = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(__builtin_bit_cast(Line, streamed),
                                                      __builtin_bit_cast(Line, owned), sum);
  }
}
