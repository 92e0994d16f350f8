// The norm, the gated projections and the mask.
#include "templates/ops/trimul/kernels/args.hpp"
#include "templates/pair/kernels/block.hpp"

using namespace attnjit::kernels::trimul;

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  Block block(args, shared);
  block.for_each_strip([&](const Strip& strip, const Strip& next) LAMBDA {
    const Mask mask(args, strip);
    PanelOperand y[kChannelPanels];
    block.read_input(y, strip, next);
    float factors[kRowsPerLane];
#pragma unroll
    for (int o = 0; o < kRowsPerLane; ++o) {
      const bool is_padding = kBuffersOther && !strip.has(o);
      factors[o] = is_padding ? 0 : mask[o] * (args.shrink / kGateGain);
    }
    constexpr int kCopies = AMD ? 1 : 2;
#pragma unroll kCopies
    for (int i = 0; i < WeightLayout::kGroupProducts * args.groups; ++i) {
      const float gate_unit = block.gate_unit(i % 2 == 0 ? kMatrixAGate : kMatrixBGate);
      PanelSums both;  // the projection, then its gate
      project(block.ring, both, y);
      const View& planes = i % 2 == 0 ? args.a : args.b;
      const auto factor = [&](int e) LAMBDA {
        return gated(both.get(0, e) * factors[lane_row_of(e)], both.get(0, kPanelElements / 2 + e),
                     gate_unit);
      };
      if constexpr (kBuffersOther) {
        using Buffer = PlaneBuffer<kGroup>;
        Buffer{block.other_buffer + i % 2 * Buffer::kBytes}.store(strip, planes, i / 2 * kGroup,
                                                                  factor);
      } else {
        strip.store_planar<kConfig.planar, kGroup>(planes, i / 2 * kGroup, factor);
      }
    }
  });
}
