// The norm and a projection of rows, written transposed as an operand of the GEMM.
#include "templates/projection/kernels/rows.hpp"

using Args = OperandArgs;

DEVICE void run_kernel(const Args& args) {
  const WavePlace place(args.lines);
  if (place.first >= args.padded) return;
  float gains[kRowsPerLane];
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r) {
    gains[r] = args.gain;
    if (args.row_gains != nullptr)
      gains[r] *= args.row_gains[times(place.line, args.padded) + place.position(r)];
  }
  const NormalisedRows rows(place.rows_in(args.rows, args.positions), args.eps);
#pragma unroll 1
  for (int group = 0; group < args.outputs / kSquare; ++group) {
    const SquareSums<> outputs = rows.project(args.weights, group);
    const auto value = [&](int r, int access, int i) LAMBDA {
      return place.position(r) < args.positions
                 ? outputs.get(0, element_of(r, access, i)) * gains[r]
                 : 0;
    };
#pragma unroll
    for (int access = 0; access < kSquareAccesses; ++access) {
      u32 part = group * kSquare + first_channel(access);
      const int within = take(part, args.part_outputs);
      const Offset row = (Offset{part} * args.lines + place.line) * args.part_outputs + within;
      u16* to = operand_place<kTerms>(args.operand, row, args.padded, place.position(0));
#pragma unroll
      for (int i = 0; i < 8; ++i, to += args.padded * kTerms) {
        u32 pairs[kTerms];
        Format<kF16, kTerms>::split(pairs, value(0, access, i), value(kRowsPerLane - 1, access, i));
#pragma unroll
        for (int t = 0; t < kTerms; ++t) store_owned(to + t * kMmaK, pairs[t]);
      }
    }
  }
}
