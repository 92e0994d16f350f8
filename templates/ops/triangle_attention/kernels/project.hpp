// The norm, and all that attention takes.
#include "templates/ops/triangle_attention/kernels/args.hpp"
#include "templates/pair/kernels/block.hpp"

using namespace attnjit::kernels::triangle_attention;

constexpr int kQkvProducts = WeightLayout{kChannels, kHidden}.qkv_products();
constexpr float kLargestF16 = 65504;

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  Block block(args, shared);
  // q and k share their units equally, so that the scores need none.
  const float shared_unit = square_root(block.unit(kMatrixQ) * block.unit(kMatrixK));
  const float score_factor = -larger(-shared_unit, -0.99f * kLargestF16 / kLargestSum);
  block.for_each_strip([&](const Strip& strip, const Strip& next) LAMBDA {
    const Mask mask(args, strip);
    PanelOperand y[kChannelPanels];
    block.read_input(y, strip, next);
    float* key_mask =
        static_cast<float*>(args.key_mask.data) + matrix_offset(args.key_mask, strip.batch);
#pragma unroll
    for (int o = 0; o < kRowsPerLane; ++o) {
      if (strip.real && lane_in_row() == 0) key_mask[strip.first + o] = args.inf * (mask[o] - 1);
    }

    PanelSums sums;
#pragma unroll 1
    for (int i = 0; i < kQkvProducts; ++i) {
      project(block.ring, sums, y);
      if (strip.batch.row >= args.kept_rows) continue;
      const float factor = i / kHiddenPanels == kMatrixV ? 1 : score_factor;
      strip.store<kF16>(args.qkv[i / kHiddenPanels], i % kHiddenPanels * kPanel,
                        [&](int e) LAMBDA { return sums.get(0, e) * factor; });
    }
    project(block.ring, sums, y);
    strip.store_some_planes<kMaxBiasHeads>(args.bias, 0, args.head_count, [&](int e) LAMBDA {
      const float bias = sums.get(0, e) * block.unit(kMatrixBias);
      return bias > kLargestF16 ? kLargestF16 : bias < -kLargestF16 ? -kLargestF16 : bias;
    });
  });
}
