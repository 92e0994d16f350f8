// The parameters and configurations of the GEMM's kernels. The host and the device both compile
// this file.
//
// A product multiplies two *operands* of 16-bit numbers. A *prepared* operand is float16, and each
// of its rows has a *unit*: the power of two that turns its numbers into the values that they stand
// for. At full precision a value is the sum of two numbers, and a row alternates between kMmaK of
// the larger terms and kMmaK of the smaller.
#pragma once

#include "templates/device/tensor_map.hpp"

namespace attnjit::kernels::gemm {

// A prepared row's Euclidean length is between half of this and this. So no number overflows, and
// no sum of a product passes its square.
constexpr float kRowLength = 0x1p15f;

// An epilogue works on groups of so many columns. The factors of a SwiGLU alternate by groups.
constexpr int kGroup = 32;

// A tensor seen as [outer, inner, row, column]. Strides count elements, and `data` is null if the
// tensor is absent.
struct Matrices {
  void* data;
  Offset outer, inner, row, column;
  int type;
};

// Divides a number below 2^31 by a multiplication.
struct Divisor {
  unsigned value, multiplier, shift;

  constexpr unsigned divide(unsigned x) const {
    return static_cast<unsigned>(static_cast<unsigned long long>(x) * multiplier >> shift);
  }
};

// Rows are [batch, samples, positions], and a scale, shift or gate has none for each sample.
struct SharedRows {
  Divisor positions, samples;

  constexpr unsigned row_for(unsigned row) const {
    const unsigned sample = positions.divide(row);
    return row - (sample - samples.divide(sample)) * positions.value;
  }
};

// ---- The prologue: a pass over the rows that prepares an operand. ----

struct PrepareArgs {
  Matrices source, scale, shift;
  Matrices operand, units;
  Matrices bias, bias_copy;  // one column each, for weights
  SharedRows shared_rows;
  int outers, inners, rows, columns;
  int factors;  // each group of rows is followed by room for those of the other factors
  float eps;
};

struct PrepareConfig {
  int type;  // of the source, or kNone if it may have any type, strides and alignment
  int terms;
  int columns;  // 0 for any number
};

// A wave takes one row, and its lanes take turns with chunks of so many numbers.
constexpr int kChunk = 4;

// Where factors alternate, the last group is filled up with rows of zeros.
constexpr int written_rows(const PrepareArgs& args) {
  return args.factors > 1 ? round_up(args.rows, kGroup) : args.rows;
}

// ---- The product: out = epilogue(a b^T). ----

struct ProductArgs {
  TensorMap maps[2];            // of a and b, on Hopper
  Matrices a, b;                // their columns are the depth
  Matrices row_units;           // of a; one column
  Matrices column_units, bias;  // of b; one row
  Matrices out, out_units, residual, gate;
  Matrices partial_sums;
  SharedRows shared_rows;
  Offset split_stride;  // between the partial sums, or outs, of two parts of the depth
  int outers, inners, rows, columns, out_columns;
  int depth, splits, split_depth;  // in 16-bit numbers, so twice as many at full precision
  int compute_units, chiplets;
  int band;  // tiles, one below the other, that run before those to their right
  int sigmoid_columns;
};

// How a block divides its work. It never changes a result's bits.
struct Tiling {
  int rows, columns;
  int row_waves, column_waves;  // of a team
  int teams;   // on Hopper two may take turns, so that one's epilogue hides behind the other
  int line;    // the depth of a stage
  int stages;  // in shared memory
  int blocks;  // that must fit one compute unit

  // The others are for AMD, and may be 0.
  int as_launched;          // blocks are not renumbered for chiplets
  int stages_ahead, hints;  // see templates::Source
};

struct Config {
  Arch arch;
  int type, terms;
  bool a_transposed, b_transposed;  // the rows are dense in memory, and not the depth
  int out_type;
  bool aligned;  // the epilogue may move 16 bytes at a time
  Tiling tile;

  constexpr bool hopper() const { return arch.warpgroup_waves > 1; }
  constexpr int team_waves() const { return tile.row_waves * tile.column_waves; }
  constexpr int multiplying_waves() const { return tile.teams * team_waves(); }
  constexpr int wave_tiles() const { return tile.rows / (tile.row_waves * arch.mma_m); }
  constexpr int wave_columns() const { return tile.columns / tile.column_waves; }

  // On Hopper one more wave starts the copies. Only a whole warpgroup can give its registers away.
  constexpr bool moves_registers() const {
    return hopper() && multiplying_waves() == 8 && tile.blocks == 1;
  }
  constexpr int threads() const {
    return (multiplying_waves() + (moves_registers() ? 4 : hopper() ? 1 : 0)) * arch.wave_size;
  }

  constexpr int b_offset() const { return tile.rows * tile.line * 2; }
  constexpr int stage_bytes() const { return (tile.rows + tile.columns) * tile.line * 2; }
  constexpr int shared_bytes() const {
    return tile.stages * stage_bytes() + (hopper() ? (tile.stages + 1) * 16 : 0);
  }
};

// The kernel that adds up a split product gives each wave one group of columns of `out`.
constexpr int kSummingWaves = 4;

}  // namespace attnjit::kernels::gemm
