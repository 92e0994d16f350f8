// Measures and transposes the mask. A wave takes one token.
#include "templates/ops/outer_product_mean/kernels/args.hpp"
#include "templates/projection/kernels/arrays.hpp"
#include "templates/tile/lane_reductions.hpp"

// The generator defines kTerms here.
#include <configuration>

using namespace attnjit::kernels::outer_product_mean;
using Args = MaskArgs;

DEVICE void run_kernel(const Args& args) {
  const int token = static_cast<int>(block_index()) * (kHelperThreads / kWaveSize) + wave_index();
  if (token >= args.padded_tokens) return;
  const auto mask = [&](int row) LAMBDA {
    return token < args.tokens && row < args.rows ? read_mask(args.mask, token, row) : 0;
  };
  float squares = 0, top = 0x1p-30f;
  for (int row = lane_index(); row < args.rows; row += kWaveSize) {
    squares = multiply_add(mask(row), mask(row), squares);
    top = larger(top, magnitude(mask(row)));
  }
  const float unit = two_to((exponent_of(larger(wave_sum(squares), 0x1p-60f)) >> 1) + 1);
  const float divisor = kTerms == 1 ? unit : wave_max(top);
  if (lane_index() == 0) args.scales[token] = {unit, divisor / unit};
  const float to_fraction = 1 / divisor, to_operand = kMaskGain / unit;
  for (int row = 2 * lane_index(); row < args.padded_rows; row += 2 * kWaveSize) {
    const float a = mask(row), b = mask(row + 1);
    store_global(args.fractions + times(token, args.padded_rows) + row,
                 Words<2>{{as_bits(a * to_fraction), as_bits(b * to_fraction)}});
    store_operand_pair<kTerms>(operand_place<kTerms>(args.operand, token, args.padded_rows, row),
                               a * to_operand, b * to_operand);
  }
}
