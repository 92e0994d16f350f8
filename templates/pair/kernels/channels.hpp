// Which channels and positions of a pair tensor a lane has.
//
// Packing reorders the rows and columns of every panel, so that on any target a lane's elements
// are runs of 8 channels, 16 bytes in memory. The lanes that share a position take turns:
//
//   channels   0..7    8..15    ...
//   sharer     0       1        ...   and from the first again
//
// Where a lane has two positions, they are neighbours.
#include <arch/layout>

#include "templates/pair/kernels/args.hpp"

using namespace attnjit::kernels::pair;

constexpr int kSharers = kWaveSize * kOwners / kMmaM;
constexpr int kPanelRuns = kPanel / 8 / kSharers;  // of a lane, for each of its positions
constexpr int kPanelElements = kPanelRuns * 8 * kOwners;

// The channel that a row or column of a panel stands for.
DEVICE int channel_of(int line) {
  constexpr int kSpan = 8 * kSharers;
  return line / kSpan * kSpan + line / kRun % kSharers * 8 +
         line % kSpan / (kRun * kSharers) * kRun + line % kRun;
}

DEVICE int sharer_index() { return streamed_index(lane_index(), 0) / kRun; }
DEVICE int first_channel(int run) { return (run * kSharers + sharer_index()) * 8; }
DEVICE int element_of(int owner, int run, int i) {
  return (run * 8 + i / kRun * kRun) * kOwners + owner * kRun + i % kRun;
}
DEVICE int run_of(int element) { return element / (8 * kOwners); }
DEVICE int index_of(int element) {
  return element % (8 * kOwners) / (kRun * kOwners) * kRun + element % kRun;
}

// Calls visit(owner, run) for a lane's runs among kPanel channels.
template <typename Visit>
DEVICE void for_each_channel_run(Visit visit) {
#pragma unroll
  for (int i = 0; i < kPanelRuns * kOwners; ++i) visit(i % kOwners, i / kOwners);
}

DEVICE float square_root(float x) { return power_of_2(0.5f * log_2(x)); }

DEVICE float value_of(u32 bits, int type) {
  return type == kF32   ? as_float(bits)
         : type == kF16 ? widen<kF16>(bits, 0)
                        : widen<kBF16>(bits, 0);
}
