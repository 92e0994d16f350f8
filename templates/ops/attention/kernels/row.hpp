// What a wave of the forward pass holds of one row, from its queries to its results.
#include "templates/ops/attention/kernels/softmax.hpp"

struct Row {
  HeadOperand q;
  Units units;
  Softmax softmax;

  // Multiplies a tile by the scales of the columns of k or v.
  static DEVICE void unscale(HeadSums& sums, int t, const Args& args, const BatchIndex& batch,
                             int which) {
    const View scales = {args.column_scales + (matrix_number(batch, args) * 2 + which) * kHeadDim};
    sums.combine(t, Matrix<kF32, kHeadDim, true>(scales, {}), 0, 1,
                 [](float x, float scale) LAMBDA { return x * scale; });
  }

  DEVICE void reset(const Args& args) {
    units = {&args, args.to_base_2};
    complete(units.factor);
    softmax.start();
  }

  DEVICE void start(const Args& args, const BatchIndex& batch, int first) {
    reset(args);
    if constexpr (!kConverts) return load_scaled(q, args, args.q, batch, first);
    HeadSums wide = {};
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      wide.combine(t, HeadMatrix(args.q, batch), first + t * kMmaM, query_count(args),
                   [](float /*zero*/, float x) LAMBDA { return x; });
      unscale(wide, t, args, batch, 0);
      float tops[kRowsPerLane] = {};
      wide.map(t, [&](float x, int e) LAMBDA {
        x *= args.query_factor;
        tops[lane_row_of(e)] = larger(tops[lane_row_of(e)], magnitude(x));
        return x;
      });
      // The power of two, 1 at most, that brings a query below 2^15.
#pragma unroll
      for (int o = 0; o < kRowsPerLane; ++o) {
        const u32 exponent = as_bits(larger(max_across_row(tops[o]), 0x1p14f)) >> 23;
        units.shrinks[t][o] = as_float((2 * 127 + 14 - exponent) << 23);
      }
      q.set(t, [&](int e) LAMBDA { return wide.get(t, e) * units.of_mask(t, e); });
    }
  }

  DEVICE void await() { q.await(); }

  DEVICE void finish(const Args& args, const BatchIndex& batch, int wave_first) {
    constexpr float kOutputFactor = exact_power(kHeadroom);
    const int end = WorkTile::end(args);
    HeadSums& out = softmax.acc_o;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const int first = wave_first + t * kMmaM;
      if (first >= end) break;
      float factors[kRowsPerLane];
#pragma unroll
      for (int o = 0; o < kRowsPerLane; ++o) {
        const float total = softmax.total(t, o), top = softmax.row_max[t][o];
        const float inverse = total == 0 ? 0 : reciprocal(total);
        factors[o] = inverse * kOutputFactor;
        if (args.lse.data == nullptr && args.stats.data == nullptr) continue;
        const int query = first + owned_index(lane_index(), o);
        if (!is_first_in_row(lane_index()) || query >= end) continue;
        if (args.lse.data != nullptr) {
          *statistic(args.lse, batch, query) =
              multiply_add(top, units.to_base_2(t, o), log_2(total)) * kLn2;
        }
        if (args.stats.data != nullptr) {
          float* stats = statistic(args.stats, batch, query);
          stats[0] = top;
          stats[args.stats.column] = inverse;
        }
      }
      out.scale(t, factors);
      if constexpr (kConverts) unscale(out, t, args, batch, 1);
      if (args.gate.data != nullptr) {
        out.combine(t, HeadMatrix(args.gate, batch), first, end,
                    [](float x, float gate) LAMBDA { return x * sigmoid(gate); });
      }
      out.store(t, HeadMatrix(args.out, batch), first, end);
    }
  }

  static DEVICE float* statistic(const View& view, const BatchIndex& batch, int query) {
    return static_cast<float*>(view.data) + matrix_offset(view, batch) + query * view.position;
  }
};
