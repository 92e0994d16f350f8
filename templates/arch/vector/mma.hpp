// The matrix product in plain arithmetic, for AMD targets without usable matrix cores.
//
//   streamed  lane r holds all of line r % 16
//   owned     lanes c and half a wave further both hold all of position c
//   sum       element i of a lane in half h holds line 8h + i
#include "templates/device/basics.hpp"

constexpr int kInstructionsOfMma = 0;  // on the matrix cores

DEVICE int line_slot(int line) { return line; }
DEVICE int slot_line(int slot) { return slot; }

DEVICE u32 from_lane(int lane, u32 x) {
  return __builtin_amdgcn_ds_bpermute(lane * 4, static_cast<int>(x));
}
DEVICE u32 other_half(u32 x) { return from_lane(lane_index() ^ kMmaM, x); }

template <int kType>
DEVICE void mma(Vector<float, 8>& sum, Vector<u32, 8> owned, Vector<u32, 8> streamed) {
#pragma unroll 1
  for (int i = 0; i < 8; ++i) {
    float x = sum[i];
#pragma unroll
    for (int w = 0; w < 8; ++w) {
      const u32 pair = from_lane(lane_index() / kMmaM * 8 + i, streamed[w]);
      x = multiply_add(widen<kType>(pair, 0), widen<kType>(owned[w], 0), x);
      x = multiply_add(widen<kType>(pair, 1), widen<kType>(owned[w], 1), x);
    }
    sum[i] = x;
  }
}
