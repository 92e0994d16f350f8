// Gates the averages and projects them. A wave takes some rows of the MSA at one token.
#include "templates/ops/pair_weighted_average/kernels/args.hpp"
#include "templates/projection/kernels/rows.hpp"

using Args = attnjit::kernels::pair_weighted_average::UpdateArgs;

DEVICE StoredSquare<kSumsType> load_averages(const Args& args, const WavePlace& place, int square) {
  StoredSquare<kSumsType> averages;
  averages.load(args.averages, [&](int r, int channel) LAMBDA {
    u32 head = square * kSquare + channel;
    const int within = take(head, args.head_dim), row = smaller(place.position(r), args.rows - 1);
    return (times(head * args.tokens + place.line, args.rows) + row) * args.head_dim + within;
  });
  return averages;
}

DEVICE void run_kernel(const Args& args) {
  const WavePlace place(args.tokens);
  if (place.first >= args.rows) return;
  const Rows m = place.rows_in(args.m, args.rows);
  const NormalisedRows rows(m, args.eps);
  const auto out_group = [&](int g)
                             LAMBDA { return Group<kTerms>(args.out_weights, args.width, g); };

  SquareSums<> sums[kSquares] = {};
#pragma unroll 1
  for (int square = 0; square < args.width / kSquare; ++square) {
    const StoredSquare<kSumsType> averages = load_averages(args, place, square);
    const SquareSums<> gates = rows.project(args.gate_weights, square);
    SquareOperand<kTerms> gated;
    gated.set(0, [&](int e) LAMBDA {
      return averages[e] * sums_shrink(kTerms) * sigmoid(gates.get(0, e));
    });
    gated.await();
#pragma unroll
    for (int g = 0; g < kSquares; ++g)
      multiply_square<kGlobal>(sums[g], gated, out_group(g).square(square));
  }

  StoredSquare<kType> before[kSquares] = {};
  bool is_real[kRowsPerLane];
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r) is_real[r] = place.position(r) < args.rows;
  if (args.residual != 0) {
#pragma unroll
    for (int g = 0; g < kSquares; ++g) before[g] = m.load(g);
  }
  const Rows out = place.rows_in(args.out, args.rows);
#pragma unroll
  for (int g = 0; g < kSquares; ++g) {
    const OutputVector units(out_group(g).header().units);
    out.store(g, is_real, [&](int e) LAMBDA {
      return multiply_add(sums[g].get(0, e), units[e], before[g][e]);
    });
  }
}
