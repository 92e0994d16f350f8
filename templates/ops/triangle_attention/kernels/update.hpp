// The gate, the projection and the residual. The gate comes from x again, which costs less than a
// trip through memory.
#include "templates/ops/triangle_attention/kernels/args.hpp"
#include "templates/pair/kernels/block.hpp"

using namespace attnjit::kernels::triangle_attention;

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  Block block(args, shared);
  LineBuffer<kF16, kHidden, 1> buffer(block.other_buffer);
  if constexpr (kBuffersOther) buffer.start(block.strip_at(block.first_number()), args.qkv[0]);
  block.for_each_strip([&](const Strip& strip, const Strip& next) LAMBDA {
    PanelOperand y[kChannelPanels], mixed[kHiddenPanels];
    StoredFragment<kF16> values[kHiddenPanels];
    if constexpr (kBuffersOther) buffer.receive();
    block.read_input(y, strip, next);
    if constexpr (kBuffersOther) {
#pragma unroll
      for (int p = 0; p < kHiddenPanels; ++p) buffer.load(values[p], p * kPanel);
      buffer.start(next, args.qkv[0]);
    } else {
      next.prefetch_lines<kF16, kHidden>(args.qkv[0]);
    }
    const float gate_unit = block.gate_unit(kMatrixGate);
#pragma unroll
    for (int p = 0; p < kHiddenPanels; ++p) {
      PanelSums gate;
      if (!kBuffersOther && kChannelPanels <= 2) strip.load(values[p], args.qkv[0], p * kPanel);
      project(block.ring, gate, y);
      if (!kBuffersOther && kChannelPanels > 2)
        strip.load(values[p], args.qkv[0], p * kPanel);  // for the registers
      set_elements(mixed[p], 0,
                   [&](int e) LAMBDA { return gated(values[p][e], gate.get(0, e), gate_unit); });
    }

    const float unit = block.unit(kMatrixV) * block.unit(kMatrixOut) / kGateGain;
#pragma unroll 1
    for (int channel = 0; channel < kChannels; channel += kPanel) {
      const StoredFragment<kStorage> residual = block.residual(strip, channel);
      PanelSums sums;
      project(block.ring, sums, mixed);
      block.write_output(strip, channel, residual, sums,
                         [&](int /*element*/) LAMBDA { return unit; });
    }
  });
}
