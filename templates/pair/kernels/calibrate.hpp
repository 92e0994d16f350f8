// With one term, a composed layer keeps float16 between its products, with no pass that could
// measure it. This gives each channel a power of two that follows from the weights alone.
#include "templates/gemm/kernels/lines.hpp"
#include "templates/pair/kernels/calibrate_args.hpp"
#include "templates/tile/lane_reductions.hpp"

using namespace attnjit::kernels::pair;
using Args = CalibrationArgs;

// A normalised row of n numbers has the length sqrt(n) at most, before its weight and its bias.
DEVICE float longest_row(const Args& args) {
  float weight = 0, bias = 0;
  for (int c = lane_index(); c < args.channels; c += kWaveSize) {
    weight = larger(weight, magnitude(args.norm_weight[c]));
    bias = larger(bias, magnitude(args.norm_bias[c]));
  }
  return (wave_max(weight) + wave_max(bias)) * power_of_2(0.5f * log_2(args.channels));
}

struct Rows {
  const Args& args;
  float longest = longest_row(args);

  // No sum of the row reaches twice this power of two.
  DEVICE int exponent(int row) const {
    return exponent_of(args.units[row] * kRowLength * longest + magnitude(args.bias[row]));
  }

  DEVICE void scale(int row, int exponent) const {
    args.units[row] *= two_to(exponent);
    args.bias[row] *= two_to(exponent);
  }

  // Brings the row's sums below 2^12, which leaves room for a mask above 1. Returns their unit.
  DEVICE float fit(int row) const {
    constexpr int kTop = 11, kFarthest = 60;  // the product of two units is still a float
    const int change = -smaller(-smaller(kTop - exponent(row), kFarthest), kFarthest);
    scale(row, change);
    return two_to(-change);
  }
};

DEVICE void run_kernel(const Args& args) {
  if (block_index() != 0) return;
  const Rows rows = {args};
  for (int c = thread_index(); c < args.width; c += kHelperThreads) {
    const auto in_turns = [&](int matrix, int matrices) LAMBDA {
      return (c / kGroup * matrices + matrix) * kGroup + c % kGroup;
    };
    if (args.kind == kGatedFactors) {
      args.result_units[c] = rows.fit(in_turns(0, 4)) * rows.fit(in_turns(2, 4));
    } else if (args.kind == kSwigluFactors) {
      args.result_units[c] = args.units[in_turns(0, 2)] * args.units[in_turns(1, 2)];
    } else {
      // q and k get equal bounds, which leaves their product as it is.
      const int balance = (rows.exponent(args.width + c) - rows.exponent(c)) / 2;
      rows.scale(c, balance);
      rows.scale(args.width + c, -balance);
      args.result_units[c] = rows.fit(2 * args.width + c);
    }
  }
}
