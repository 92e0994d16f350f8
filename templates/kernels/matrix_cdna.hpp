// MFMA on CDNA: 32 streamed by 32 owned positions, 8 deep, in a wave of 64.
//
//   A (streamed)  lane 32h + r holds line r, depths 4h..4h+3
//   B (owned)     lane 32h + c holds position c, depths 4h..4h+3
//   D             register 4a + b of lane 32h + c holds line 8a + 4h + b, position c
//
// Two instructions make one chunk. Which depth is called which does not matter while A and B agree,
// so half h supplies depths 8h..8h+7. Lines are stored with bits 2 and 3 of their index swapped,
// which gives a lane runs of 8.

constexpr int kSpan = 32;
constexpr bool kWholeDepth = false;

DEVICE int line_slot(int line) { return (line & ~12) | (line & 4) << 1 | (line & 8) >> 1; }
DEVICE int slot_line(int slot) { return line_slot(slot); }

DEVICE u32 other_half(u32 x) {
  return __builtin_amdgcn_ds_bpermute(((thread_index() & 63) ^ 32) * 4, static_cast<int>(x));
}

DEVICE void multiply(Vector<float, 16>& sum, Vector<u32, 4> owned, Vector<u32, 4> streamed) {
#if COMPUTE_F16
  using Quad = Vector<_Float16, 4>;
#define MFMA __builtin_amdgcn_mfma_f32_32x32x8f16
#else
  using Quad = Vector<short, 4>;
#define MFMA __builtin_amdgcn_mfma_f32_32x32x8bf16_1k
#endif
  const Vector<u32, 2> a[] = {streamed.lo, streamed.hi}, b[] = {owned.lo, owned.hi};
  sum = MFMA(__builtin_bit_cast(Quad, a[0]), __builtin_bit_cast(Quad, b[0]), sum, 0, 0, 0);
  sum = MFMA(__builtin_bit_cast(Quad, a[1]), __builtin_bit_cast(Quad, b[1]), sum, 0, 0, 0);
}
