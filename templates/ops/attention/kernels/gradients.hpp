// What the backward kernels share. With P the softmax and g the gradient before the gate,
//
//   dP = g v^T      dS = P * (dP - delta)
//
// Two kernels each recompute dS. One sums it over keys for grad_q and over rows for grad_bias, and
// the other over queries for grad_k and grad_v. Every sum has a fixed order, so every run gives the
// same bits.
#include "templates/ops/attention/kernels/scores.hpp"

// P and dS of a unit.
struct Gradients {
  // Products of one term start from -delta, unless that would keep a fragment of it for each row.
  static constexpr bool kStartsFromDelta =
      kTerms == 1 && (kOwnsKeys || kRows == 1 || kWarpgroupWaves > 1);

  Scores<kMmaN> p;
  AccumulatorTile<kTiles, kMmaN> ds;

  // `owned` is q or k, and `other` is g or v. statistic(which, tile, element) gives those of the
  // queries, and key_mask is as for Scores.
  template <typename Statistics, typename KeyMask>
  DEVICE Gradients(const Unit& unit, const Args& args, const WorkTile& work, BiasStream& bias,
                   const HeadOperand& owned, const HeadOperand& other, Statistics statistic,
                   KeyMask key_mask) {
#pragma unroll
    for (int i = 0; kStartsFromDelta && i < kTiles * kPerLane; ++i) {
      ds.set(i / kPerLane, i % kPerLane, statistic(kMinusDelta, i / kPerLane, i % kPerLane));
    }
    p.start(unit, owned, bias, {&args});
    mma_nt<kStartsFromDelta, kOwnsKeys>(ds, other, unit.tile<1>());
    p.finish<1>(unit, work, bias, {&args}, key_mask);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      // A fused multiply-add would leave the rounding of a huge score in the exponent.
      p.map(t, [&](float score, int e) LAMBDA {
        return power_of_2((score - statistic(kLogSum, t, e)) * args.to_base_2);
      });
      mma_wait(ds);
      ds.map(t, [&](float dp, int e) LAMBDA {
        return (kStartsFromDelta ? dp : dp + statistic(kMinusDelta, t, e)) * p.get(t, e);
      });
    }
  }
};

// gradient += weights x the unit's positions of one streamed tensor.
template <int kWhich>
DEVICE void add_weighted(HeadSums& gradient, const AccumulatorTile<kTiles, kMmaN>& weights,
                         const Unit& unit) {
  OperandTile<Numbers, kTiles, kMmaN> rounded;
#pragma unroll
  for (int t = 0; t < kTiles; ++t) rounded.set(t, [&](int e) LAMBDA { return weights.get(t, e); });
  mma_nn(gradient, rounded, unit.tile<kWhich>());
}

DEVICE void store_gradient(HeadSums& sums, const HeadMatrix& matrix, int first, int end,
                           float factor) {
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    sums.map(t, [&](float x, int /*element*/) LAMBDA { return x * factor; });
    sums.store(t, matrix, first + t * kMmaM, end);
  }
}
