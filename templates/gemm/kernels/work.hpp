// Which part of a product a block works on.
#include "templates/device/chiplets.hpp"
#include "templates/gemm/kernels/lines.hpp"
#include "templates/tile/register_tiles.hpp"

// The generator defines kConfig here, and names the epilogue.
#include <configuration>

constexpr Tiling kTile = kConfig.tile;

// The first row and column of a tile, or of a wave's piece of one.
struct Place {
  Entry entry;
  int split, row, column;
};

// A wave's sums: kMmaM rows by kColumns.
template <int kColumns>
using Piece = AccumulatorTile<1, kColumns>;

DEVICE u32 tile_count(const ProductArgs& args) {
  return static_cast<u32>(ceil_div(args.rows, kTile.rows)) * ceil_div(args.columns, kTile.columns) *
         args.splits * args.inners * args.outers;
}

// Tiles that run together form a band's rectangle, so they share rows of both operands.
DEVICE Place nth_tile(const ProductArgs& args, u32 number) {
  const int down = ceil_div(args.rows, kTile.rows), across = ceil_div(args.columns, kTile.columns);
  const Entry entry = take_entry(number, down * across * args.splits, args.inners);
  const int split = args.splits == 1 ? 0 : take(number, args.splits);
  u32 column = take(number, args.band * across);
  int row = static_cast<int>(number) * args.band;
  if (args.band > 1) row += take(column, smaller(args.band, down - row));
  return {entry, split, row * kTile.rows, static_cast<int>(column) * kTile.columns};
}

// Where, in a tile, the pieces of one of its team's waves begin.
DEVICE int piece_row(int wave, int piece) {
  return (piece * kTile.row_waves + wave % kTile.row_waves) * kMmaM;
}
DEVICE int piece_column(int wave) { return wave / kTile.row_waves * kConfig.wave_columns(); }
