// An operand of the GEMM in shared memory, as lines of 128 bytes. A line holds 64 depths of one
// position or, if the operand is transposed, 64 positions at one depth. Its eight 16-byte units are
// exchanged by the line's number, so that ldmatrix finds eight lines' units in different banks.
#include <arch/layout>

template <int kPositions, int kDepth, bool kIsTransposed, bool kOwned>
struct OperandLines {
  static_assert(kDepth == 64);
  static constexpr bool kTransposed = kIsTransposed;
  static constexpr int kItems = kPositions * 8, kReadsOfItem = 1;

  static DEVICE int offset(u32 line, u32 unit) { return line * 128 + (unit ^ line % 8) * 16; }

  // A copy's items are the units, line by line.
  static DEVICE int position_of(u32 item) {
    return kTransposed ? item / 8 / 64 * 64 + item % 8 * 8 : item / 8;
  }
  static DEVICE int depth_of(u32 item) { return kTransposed ? item / 8 % 64 : item % 8 * 8; }
  static DEVICE int place_of(u32 item) { return offset(item / 8, item % 8); }
  static DEVICE void store(char* tile, u32 item, const Words<4> (&units)[1]) {
    *reinterpret_cast<Words<4>*>(tile + place_of(item)) = units[0];
  }

  // The operand for 16 positions and 16 depths. Of its four matrices, an owned one's second has the
  // later positions, and a streamed one's the later depths.
  static DEVICE Operand load(const char* tile, u32 position, u32 depth) {
    const u32 lane = lane_index();
    constexpr bool kSecondHasLaterLines = kOwned != kTransposed;
    const u32 line = kSecondHasLaterLines ? lane % 16 : lane / 16 * 8 + lane % 8;
    const u32 unit = kSecondHasLaterLines ? lane / 16 : lane / 8 % 2;
    Operand operand;
    if constexpr (kTransposed) {
      load_matrices_transposed(operand.words, tile + (position / 64 * 64 + depth) * 128 +
                                                  offset(line, position % 64 / 8 + unit));
    } else {
      load_matrices(operand.words, tile + position * 128 + offset(line, depth / 8 + unit));
    }
    return operand;
  }
};
