// An operand of the GEMM in shared memory. A line holds kDepth depths of one position, so a
// transposed operand is turned as it is stored. A line's 16-byte units are exchanged by its number,
// so that neighbouring lanes find theirs in different banks with no padding.
#include <arch/layout>

template <int kPositions, int kDepth, bool kIsTransposed, bool kOwned>
struct OperandLines {
  static constexpr bool kTransposed = kIsTransposed;
  static constexpr int kUnits = kDepth / 8, kPairs = kDepth / 2;
  static constexpr int kReadsOfItem = kTransposed ? 2 : 1;
  static constexpr int kItems = kPositions * kUnits / kReadsOfItem;

  static DEVICE int offset(u32 line, u32 unit) {
    return line * kDepth * 2 + (unit ^ line * kUnits / 8 % kUnits) * 16;
  }
  static DEVICE int line_of(int position) { return kOwned ? position : line_slot(position); }

  // A copy's item is a unit or, if transposed, eight positions at two depths. Then four neighbours
  // read 64 bytes together.
  static DEVICE int position_of(u32 item) {
    return kTransposed ? item / 4 / kPairs * 32 + item % 4 * 8 : item / kUnits;
  }
  static DEVICE int depth_of(u32 item) {
    return kTransposed ? item / 4 % kPairs * 2 : item % kUnits * 8;
  }

  static DEVICE void store(char* tile, u32 item, const Words<4> (&units)[kReadsOfItem]) {
    const int position = position_of(item), depth = depth_of(item);
    if constexpr (kTransposed) {
#pragma unroll
      for (int p = 0; p < 8; ++p) {
        const u32 a = units[0].words[p / 2], b = units[1].words[p / 2];
        *reinterpret_cast<u32*>(tile + offset(line_of(position + p), depth / 8) + depth % 8 * 2) =
            p % 2 == 0 ? low_halves(a, b) : high_halves(a, b);
      }
    } else {
      reinterpret_cast<Words<4>*>(tile + offset(line_of(position), depth / 8))->assign(units[0]);
    }
  }

  // The operand for a fragment's positions and kMmaK depths.
  static DEVICE Operand load(const char* tile, int position, int depth) {
    const u32 lane = lane_index(), line = lane % (kOwned ? kMmaM : kMmaN);
    const u32 first_unit = depth / 8 + (kArch.doubled_operands ? 0 : lane / kMmaM);
    Operand operand;
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof(Operand)) / 16; ++i) {
      const Vector<u32, 4> unit = *reinterpret_cast<const Vector<u32, 4>*>(
          tile + position * kDepth * 2 + offset(line, first_unit + i));
#pragma unroll
      for (int w = 0; w < 4; ++w) operand[4 * i + w] = unit[w];
    }
    return operand;
  }
};
