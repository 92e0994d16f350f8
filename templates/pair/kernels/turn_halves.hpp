// The same as turn.hpp, for float16 with no gate, 16 bytes at a time. The columns are whole tiles,
// and the padded positions a multiple of 8.
#include "templates/pair/kernels/copy.hpp"

DEVICE void run_kernel(const Args& args) {
  static_assert(kTurnPositions * kTurnColumns == kHelperThreads * 8);
  using Eight = AlignedArray<kF16, 8>;
  // With this pitch, the lanes that write one position's columns reach different banks.
  constexpr int kPitch = kTurnPositions + 2;
  SHARED_MEMORY(shared, kTurnColumns * kPitch * 2);
  u16* tile = reinterpret_cast<u16*>(shared);
  u32 block = block_index();
  const int first_column = take(block, args.columns / kTurnColumns) * kTurnColumns;
  const int first = take(block, ceil_div(args.padded_positions, kTurnPositions)) * kTurnPositions;
  const Copy copy = {args, nth_matrix(block, args.shape, true)};
  if (copy.batch.outer >= args.shape.outers) return;

  const int thread = thread_index();
  const int position = thread / (kTurnColumns / 8), column = thread % (kTurnColumns / 8) * 8;
  const int read = smaller(first + position, args.positions - 1);
  Eight given;
  load_global(given, &copy.at<u16>(args.from, read, first_column + column));
  const float factor = copy.factor(read, 0);
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    const u32 pair =
        first + position < args.positions ? pack_f16(given[i] * factor, given[i + 1] * factor) : 0;
    tile[(column + i) * kPitch + position] = static_cast<u16>(pair);
    tile[(column + i + 1) * kPitch + position] = static_cast<u16>(pair >> 16);
  }
  barrier();

  const int line = thread / (kTurnPositions / 8), start = thread % (kTurnPositions / 8) * 8;
  Eight turned;
#pragma unroll
  for (int w = 0; w < 4; ++w)
    turned.words[w] = reinterpret_cast<const u32*>(tile + line * kPitch + start)[w];
  if (first + start < args.padded_positions)
    store_global(&copy.at<u16>(args.to, first + start, first_column + line), turned);
}
