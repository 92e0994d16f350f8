// The whole transition. Its hidden values never leave the registers.
#include "templates/ops/transition/kernels/args.hpp"
#include "templates/pair/kernels/block.hpp"

using namespace attnjit::kernels::transition;

constexpr WeightLayout kWeights = {kChannels, kHidden};
constexpr int kPasses = kWeights.passes(), kPassPanels = kWeights.out_panels();

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  Block block(args, shared);
  block.for_each_strip([&](const Strip& strip, const Strip& next) LAMBDA {
    const Mask mask(args, strip);
    PanelOperand y[kChannelPanels];
    block.read_input(y, strip, next);
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      const int matrices = pass * kPassMatrices;
      const float gate_unit = block.gate_unit(matrices + kMatrixA);
      PanelSums sums[kPassPanels] = {};
#pragma unroll 1
      for (int step = 0; step < kHiddenPanels; ++step) {
        constexpr int kHalf = kPanelElements / 2;
        PanelOperand hidden;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          PanelSums both;  // a, then b
          project(block.ring, both, y);
          set_elements<kHalf>(hidden, half * kHalf, [&](int e) LAMBDA {
            return both.get(0, kHalf + e) * gated(both.get(0, e), both.get(0, e), gate_unit);
          });
        }
        add_projection(block.ring, sums, hidden);
      }
      StoredFragment<kStorage> residuals[kPassPanels];
#pragma unroll
      for (int p = 0; p < kPassPanels; ++p)
        residuals[p] = block.residual(strip, pass * kPassChannels + p * kPanel);

      float factors[kRowsPerLane];
#pragma unroll
      for (int o = 0; o < kRowsPerLane; ++o) {
        factors[o] = block.unit(matrices + kMatrixA) * block.unit(matrices + kMatrixB) *
                     block.unit(matrices + kMatrixOut) / kGateGain * mask[o];
      }
#pragma unroll
      for (int p = 0; p < kPassPanels; ++p) {
        block.write_output(strip, pass * kPassChannels + p * kPanel, residuals[p], sums[p],
                           [&](int e) LAMBDA { return factors[lane_row_of(e)]; });
      }
    }
  });
}
