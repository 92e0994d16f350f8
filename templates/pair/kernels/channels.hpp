// Which channels and positions of a pair tensor a lane has.
//
// Packing reorders the rows and columns of every panel, so that on any target a lane's elements
// are accesses of 8 channels, 16 bytes in memory. The lanes that share a position take turns:
//
//   channels      0..7    8..15    ...
//   lane in row   0       1        ...   and from the first again
//
#include <arch/layout>

#include "templates/pair/kernels/args.hpp"

using namespace attnjit::kernels::pair;

constexpr int kLanesPerRow = kWaveSize * kRowsPerLane / kMmaM;
constexpr int kPanelAccesses = kPanel / 8 / kLanesPerRow;  // of a lane, for each of its positions
constexpr int kPanelElements = kPanelAccesses * 8 * kRowsPerLane;

// The channel that a row or column of a panel stands for.
DEVICE int channel_of(int line) {
  constexpr int kSpan = 8 * kLanesPerRow;
  return line / kSpan * kSpan + line / kPerAccess % kLanesPerRow * 8 +
         line % kSpan / (kPerAccess * kLanesPerRow) * kPerAccess + line % kPerAccess;
}

DEVICE int lane_in_row() { return streamed_index(lane_index(), 0) / kPerAccess; }
DEVICE int first_channel(int access) { return (access * kLanesPerRow + lane_in_row()) * 8; }
DEVICE int element_of(int lane_row, int access, int i) {
  return (access * 8 + i / kPerAccess * kPerAccess) * kRowsPerLane + lane_row * kPerAccess +
         i % kPerAccess;
}
DEVICE int access_of(int element) { return element / (8 * kRowsPerLane); }
DEVICE int index_of(int element) {
  return element % (8 * kRowsPerLane) / (kPerAccess * kRowsPerLane) * kPerAccess +
         element % kPerAccess;
}

// Calls visit(lane row, access) for a lane's accesses among kPanel channels.
template <typename Visit>
DEVICE void for_each_channel_access(Visit visit) {
#pragma unroll
  for (int i = 0; i < kPanelAccesses * kRowsPerLane; ++i) visit(i % kRowsPerLane, i / kRowsPerLane);
}

DEVICE float square_root(float x) { return power_of_2(0.5f * log_2(x)); }

DEVICE float value_of(u32 bits, int type) {
  return type == kF32   ? as_float(bits)
         : type == kF16 ? widen<kF16>(bits, 0)
                        : widen<kBF16>(bits, 0);
}
