// The softmax of a wave's queries of one row, with a running maximum that is updated lazily.
//
// Softmax subtracts a maximum only to keep its sums in range. So a step takes the maximum that it
// finds, and looks at the weights that come out: only if one is too large does it do the usual work
// of finding a new maximum and rescaling. The queries of a tile decide together, and tiles are the
// same in every variant, so the bits are too.
#include "templates/ops/attention/kernels/scores.hpp"
#include "templates/tile/reductions.hpp"

// The maximum gets the weight 2^-kHeadroom, and a weight may reach 2^kLargest. Float32 would lose
// digits to a large exponent, and float16 that is flushed needs the room below.
constexpr int kHeadroom = kTerms == 3               ? 0
                          : Numbers::kType == kBF16 ? 40
                          : kArch.flushes_f16       ? -7
                                                    : 0;
constexpr int kLargest = kTerms == 3 ? 10 : Numbers::kType == kBF16 ? 60 : 15;

constexpr float exact_power(int n) {
  return n == 0 ? 1 : n > 0 ? 2 * exact_power(n - 1) : exact_power(n + 1) / 2;
}

struct Softmax {
  using Weights = OperandTile<Numbers, kTiles, kStep>;
  static constexpr bool kSumsByMma = kConfig.sums_by_mma();
  static constexpr bool kSubtractsAlways = kTerms == 3;
  static constexpr float kLowest = -3.0e38f, kFar = 0x1p16f;

  HeadSums acc_o;
  LineSums row_sum[kTiles];
  float row_max[kTiles][kRowsPerLane];

  // A weight is 2^(score * factor + offset). The offset is infinite, which fails every check, while
  // the maximum is so far out that this short cut would round badly, or there is none. Float32
  // would show the rounding of any large offset, so there the maximum is taken from the score
  // instead.
  float offsets[kTiles][kRowsPerLane];

  DEVICE void start() {
    acc_o = {};
#pragma unroll
    for (int i = 0; i < kTiles * kRowsPerLane; ++i) {
      row_sum[i / kRowsPerLane] = {};
      row_max[i / kRowsPerLane][i % kRowsPerLane] = kLowest;
      offsets[i / kRowsPerLane][i % kRowsPerLane] = infinity();
    }
  }

  // Whether this lane's queries have all met a usual score.
  DEVICE bool settled() const {
    bool all = true;
#pragma unroll
    for (int i = 0; i < kTiles * kRowsPerLane; ++i)
      all &= offsets[i / kRowsPerLane][i % kRowsPerLane] < infinity();
    return all;
  }

  // Makes room for scores up to `top`. They must then be taken from the maximum, until settle().
  DEVICE void raise(int t, int o, float top, const Units& units) {
    const float old = row_max[t][o];
    row_max[t][o] = larger(old, top);
    const float factor = power_of_2((old - row_max[t][o]) * units.to_base_2(t, o));
    row_sum[t].values[2 * o] *= factor;
    acc_o.map(t, [&](float x, int e) LAMBDA { return lane_row_of(e) == o ? x * factor : x; });
    offsets[t][o] = -kHeadroom;
  }

  DEVICE void settle(int t, const Units& units) {
#pragma unroll
    for (int o = 0; o < kRowsPerLane; ++o) {
      const float offset = multiply_add(row_max[t][o], -units.to_base_2(t, o), -kHeadroom);
      offsets[t][o] = magnitude(offset) < kFar ? (kSubtractsAlways ? 0 : offset) : infinity();
    }
  }

  // Sets a tile's weights to weight(element), and `sums` to the sums of this lane's. Returns
  // whether they are in range.
  template <typename Weight>
  static DEVICE bool weigh(Weights& weights, float (&sums)[kRowsPerLane], int t, Weight weight) {
    float p[kStep / 2], parts[4];
#pragma unroll
    for (int e = 0; e < kStep / 2; ++e) {
      p[e] = weight(e);
      parts[e % 4] = e < 4 ? p[e] : parts[e % 4] + p[e];
    }
    weights.set(t, [&](int e) LAMBDA { return p[e]; });
    if constexpr (kSumsByMma) {
      constexpr u32 kLimit =
          kOnes<Numbers::kType> + 0x10001u * (kLargest << (Numbers::kType == kF16 ? 10 : 7));
      u32 top = kLimit;
#pragma unroll
      for (int w = 0; w < kStep / 4; ++w)
        top = larger_halves(top, weights.words[t][w / 4][0][w % 4]);
      return top == kLimit;
    }
    constexpr float kLimit = exact_power(kLargest);
    bool in_range = true;
#pragma unroll
    for (int o = 0; o < kRowsPerLane; ++o) {
      sums[o] = kRowsPerLane == 1 ? (parts[0] + parts[2]) + (parts[1] + parts[3])
                                  : parts[2 * o] + parts[2 * o + 1];
      in_range &= sums[o] <= kLimit;
    }
    return in_range;
  }

  DEVICE void add_sums(int t, const float (&sums)[kRowsPerLane]) {
#pragma unroll
    for (int o = 0; !kSumsByMma && o < kRowsPerLane; ++o) row_sum[t].values[2 * o] += sums[o];
  }

  DEVICE void add_values(Weights& weights, const Unit& unit) {
    if constexpr (kSumsByMma) {
      mma_nn<Slot::kOnesOffset>(acc_o, weights, unit.tile<1>(), row_sum);
    } else {
      mma_nn(acc_o, weights, unit.tile<1>());
    }
  }

  DEVICE void add(Scores<kStep>& scores, const Unit& unit, const Units& units) {
    Weights weights;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      float sums[kRowsPerLane];
      const auto subtract_maximum = [&](Scores<kStep>& from) LAMBDA {
        from.map(t, [&](float x, int e) LAMBDA { return x - row_max[t][lane_row_of(e)]; });
      };
      const auto try_weights = [&]() LAMBDA {
        Scores<kStep> exponents = scores;
        if constexpr (kSubtractsAlways) subtract_maximum(exponents);
        float factors[kRowsPerLane];
#pragma unroll
        for (int o = 0; o < kRowsPerLane; ++o) factors[o] = units.to_base_2(t, o);
#pragma unroll
        for (int f = 0; f < exponents.kFragments; ++f) {
          exponents.fragments[t][f] = multiply_add(exponents.fragments[t][f], factors, offsets[t]);
        }
        return weigh(weights, sums, t,
                     [&](int e) LAMBDA { return power_of_2(exponents.get(t, e)); });
      };
      const auto find_maximum = [&]() LAMBDA {
#pragma unroll
        for (int o = 0; o < kRowsPerLane; ++o) raise(t, o, reduce_row(scores, t, o, Max{}), units);
        if constexpr (!kSubtractsAlways) subtract_maximum(scores);
      };
      if (__builtin_expect(unit.position() == 0 || any_lane(!try_weights()), false)) {
        find_maximum();
        try_weights();
        settle(t, units);
      }
      add_sums(t, sums);
    }
    add_values(weights, unit);
  }

  // The same for steps that are alike: their keys all have this mask for their score, unless they
  // are padding.
  DEVICE void add_flat(float mask, Unit unit, int positions, const Units& units) {
    Weights weights;
    float sums[kTiles][kRowsPerLane];
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      float p[kRowsPerLane];
#pragma unroll
      for (int o = 0; o < kRowsPerLane; ++o) {
        const float score = mask * units.of_mask(t, 2 * o);
        raise(t, o, score, units);
        p[o] = power_of_2(multiply_add(score - row_max[t][o], units.to_base_2(t, o), -kHeadroom));
      }
      weigh(weights, sums[t], t,
            [&](int e) LAMBDA { return unit.vector(0, e) == mask ? p[lane_row_of(e)] : 0; });
      settle(t, units);
    }
    __builtin_assume(positions > 0);
#pragma unroll 1
    for (; positions > 0; positions -= kStep, unit.step += kStep) {
#pragma unroll
      for (int t = 0; t < kTiles; ++t) add_sums(t, sums[t]);
      add_values(weights, unit);
    }
    mma_wait();
  }

  // The sum of the weights, of which the maximum's is 1.
  DEVICE float total(int t, int o) const {
    constexpr float kFactor = exact_power(kHeadroom);
    const float sum = row_sum[t].values[2 * o];
    return (kSumsByMma ? sum : sum_across_row(sum)) * kFactor;
  }
};
