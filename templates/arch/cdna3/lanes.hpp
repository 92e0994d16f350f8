// MFMA on CDNA: 32 streamed by 32 owned positions, in a wave of 64.
//
//   A (streamed)  lane 32h + r holds line r, half h of the depths
//   B (owned)     lane 32h + c holds position c, half h of the depths
//   D             register 4a + b of lane 32h + c holds line 8a + 4h + b, position c
//
// Lines are stored with bits 2 and 3 of their index swapped, which gives a lane 8 neighbours at a
// time.
#include "templates/device/basics.hpp"

DEVICE int line_slot(int line) { return (line & ~12) | (line & 4) << 1 | (line & 8) >> 1; }
DEVICE int slot_line(int slot) { return line_slot(slot); }

DEVICE u32 other_half(u32 x) {
  return __builtin_amdgcn_ds_bpermute((lane_index() ^ 32) * 4, static_cast<int>(x));
}
