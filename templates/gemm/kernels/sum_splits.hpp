// Adds up the parts of a product whose depth was split, always in one order, and runs the epilogue.
#include "templates/gemm/kernels/epilogues.hpp"

using Args = ProductArgs;

DEVICE void run_kernel(const Args& args) {
  constexpr int kColumns = kGroup * EPILOGUE::kFactors;
  u32 block = block_index();
  const int column = take(block, ceil_div(args.columns, kColumns)) * kColumns;
  const int first_row = take(block, ceil_div(args.rows, kSummingWaves * kMmaM)) * kSummingWaves;
  const int inner = take(block, args.inners), row = (first_row + wave_index()) * kMmaM;
  const Entry entry = {static_cast<int>(block), inner};
  if (entry.outer >= args.outers || row >= args.rows) return;

  Piece<kColumns> sums = {};
#pragma unroll 2
  for (int split = 0; split < args.splits; ++split) {
    combine_matrix<kF32>(sums, args, args.partial_sums, {entry, split, row, column},
                         round_up(args.columns, kGroup),
                         [](float sum, float part) LAMBDA { return sum + part; });
  }
  finish_piece<EPILOGUE>(args, {entry, 0, row, column}, sums);
}
