// The second norm, the projection, the gate and the residual. The gate comes from x again, which
// costs less than a trip through memory.
#include "templates/ops/trimul/kernels/args.hpp"
#include "templates/pair/kernels/block.hpp"

using namespace attnjit::kernels::trimul;

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  Block block(args, shared);
  block.for_each_strip([&](const Strip& strip, const Strip& next) LAMBDA {
    PanelOperand mixed[kHiddenPanels], y[kChannelPanels];
    block.read_input(y, strip, next);
    StoredFragment<kF16> product[kHiddenPanels];
#pragma unroll
    for (int p = 0; p < kHiddenPanels; ++p) {
      strip.load_planar(product[p], args.product, p * kPanel);
      if (kHiddenPanels > 2) product[p].forget();
    }
    next.prefetch_planar<kHidden>(args.product);
    const float to_product =
        args.shrink * args.shrink * reciprocal(block.unit(kMatrixA) * block.unit(kMatrixB));
    block.normalise(mixed, product, 1, larger(args.eps * to_product * to_product, 1e-30f));

    const float gate_unit = block.gate_unit(kMatrixGate), unit = block.unit(kMatrixOut) / kGateGain;
#pragma unroll 1
    for (int channel = 0; channel < kChannels; channel += kPanel) {
      PanelSums gate, sums;
      project(block.ring, gate, y);
      project(block.ring, sums, mixed);
      sums.map(0, [&](float x, int e) LAMBDA { return gated(x, gate.get(0, e), gate_unit); });
#pragma unroll
      for (Fragment& fragment : sums.fragments[0]) complete(fragment);
      block.write_output(strip, channel, block.residual(strip, channel), sums,
                         [&](int /*element*/) LAMBDA { return unit; });
    }
  });
}
