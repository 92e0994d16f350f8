// The second norm, the projection, the gate and the residual. The gate comes from x again, which
// costs less than a trip through memory.
#include "templates/ops/trimul/kernels/args.hpp"
#include "templates/pair/kernels/block.hpp"

using namespace attnjit::kernels::trimul;

// With no prefetch, a wave then waits once for both of its inputs.
constexpr bool kLoadsProductFirst = AMD && kStorage != kF32 && kChannels <= 128 && kHidden <= 128;

DEVICE void read_directly(PanelOperand (&y)[kChannelPanels],
                          StoredFragment<kF16> (&product)[kHiddenPanels], Block& block,
                          const Args& args, const Strip& strip, const Strip& next) {
  if constexpr (!kLoadsProductFirst) block.read_input(y, strip, next);
#pragma unroll
  for (int p = 0; p < kHiddenPanels; ++p) {
    strip.load_planar<kConfig.planar>(product[p], args.product, p * kPanel);
    if (kHiddenPanels > 2) product[p].forget();
  }
  if constexpr (kLoadsProductFirst) block.read_input(y, strip, next);
#pragma unroll
  for (StoredFragment<kF16>& part : product) Strip::arrange_planar<kConfig.planar>(part);
  next.prefetch_planar<kHidden>(args.product);
}

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  Block block(args, shared);
  const PlaneBuffer<kHidden> buffer{block.other_buffer};
  if constexpr (kBuffersOther) buffer.start(block.strip_at(block.first_number()), args.product);
  block.for_each_strip([&](const Strip& strip, const Strip& next) LAMBDA {
    PanelOperand mixed[kHiddenPanels], y[kChannelPanels];
    StoredFragment<kF16> product[kHiddenPanels];
    if constexpr (kBuffersOther) {
      wait_for_copies<0>();
      block.read_input(y, strip, next);
      buffer.receive(product);
      buffer.start(next, args.product);
    } else {
      read_directly(y, product, block, args, strip, next);
    }
    Touch<kConfig.touches ? ceil_div(kHidden, kStripThreads) : 0> touch([&](int i) LAMBDA {
      const int channel = (i * kStripThreads + thread_index() % kStripThreads) % kHidden;
      return next.planar(args.product, channel) - next.first % kStrip;
    });
    const float to_product =
        args.shrink * args.shrink * reciprocal(block.unit(kMatrixA) * block.unit(kMatrixB));
    block.normalise(mixed, product, 1, larger(args.eps * to_product * to_product, 1e-30f));
    touch.end();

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
