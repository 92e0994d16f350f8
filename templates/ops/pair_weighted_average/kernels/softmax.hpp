// The weights of the average, as an operand of the GEMM. A wave takes one token of one head.
#include "templates/ops/pair_weighted_average/kernels/args.hpp"
#include "templates/projection/kernels/arrays.hpp"
#include "templates/tile/lane_reductions.hpp"

// The generator defines kTerms here.
#include <configuration>

using Args = attnjit::kernels::pair_weighted_average::SoftmaxArgs;

DEVICE void run_kernel(const Args& args) {
  u32 number = block_index() * (kHelperThreads / kWaveSize) + wave_index();
  const int head = take(number, args.heads), token = static_cast<int>(number);
  if (token >= args.tokens) return;
  const int line = head * args.tokens + token;
  const float* scores = args.scores + times(line, args.tokens);
  const auto score = [&](int other) LAMBDA {
    return scores[other] + args.inf * (read_mask(args.mask, token, other) - 1);
  };

  float top = -infinity(), sum = 0;
  for (int other = lane_index(); other < args.tokens; other += kWaveSize)
    top = larger(top, score(other));
  top = wave_max(top);
  const auto weight = [&](int other) LAMBDA {
    return other < args.tokens ? power_of_2((score(other) - top) * kLog2E) : 0;
  };
  for (int other = lane_index(); other < args.tokens; other += kWaveSize) sum += weight(other);
  const float gain = args.gain / wave_sum(sum);
  for (int other = 2 * lane_index(); other < args.padded; other += 2 * kWaveSize) {
    store_operand_pair<kTerms>(operand_place<kTerms>(args.operand, line, args.padded, other),
                               weight(other) * gain, weight(other + 1) * gain);
  }
}
