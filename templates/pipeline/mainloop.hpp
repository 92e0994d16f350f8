// The main loop of a product, where a wave's matrix instructions take registers. A block works on
// one tile, and all of its waves both copy and multiply.
#include <arch/lines>
#include <arch/products>

#include "templates/gemm/kernels/epilogues.hpp"
#include "templates/pipeline/ring.hpp"

using TileOfA = OperandLines<kTile.rows, kTile.line, kConfig.a_transposed, /*kOwned=*/true>;
using TileOfB = OperandLines<kTile.columns, kTile.line, kConfig.b_transposed, /*kOwned=*/false>;

// A thread's share of the copies of one operand. An item is 16 bytes from each of kReads lines.
template <typename Tile>
struct OperandCopy {
  static constexpr int kThreads = kConfig.threads(), kReads = Tile::kReadsOfItem;
  static constexpr int kRounds = ceil_div(Tile::kItems, kThreads);

  const char* data;      // at the tile's first position, and the next stage's depth
  u32 depth_bytes;       // from one depth to the next
  u32 offsets[kRounds];  // positions past the last repeat an earlier one

  Words<4> held[STAGES_AHEAD][kRounds][kReads];  // the next stage to commit is the first

  // Threads past the end read too: behind a branch, the compiler would wait for the load at once.
  static DEVICE u32 item_of(int round) {
    const int item = round * kThreads + thread_index();
    return Tile::kItems % kThreads == 0 ? item : smaller(item, Tile::kItems - 1);
  }
  static DEVICE bool has_item(int round) {
    return Tile::kItems % kThreads == 0 || round * kThreads + thread_index() < Tile::kItems;
  }

  DEVICE OperandCopy(const Matrices& operand, const Entry& entry, int first, int length, int depth)
      : depth_bytes(Tile::kTransposed ? operand.column * 2 : 2) {
    const u32 position_bytes = Tile::kTransposed ? 2 : operand.row * 2;
    data = static_cast<const char*>(operand.data) + matrix_offset(operand, entry) * 2 +
           times(first, position_bytes) + times(depth, depth_bytes);
    const int last = length - first - (Tile::kTransposed ? 8 : 1);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      offsets[round] = smaller(Tile::position_of(item_of(round)), last) * position_bytes +
                       Tile::depth_of(item_of(round)) * depth_bytes;
    }
  }

  // From the depth `left` on, the stage gets zeros.
  DEVICE void fetch([[maybe_unused]] char* tile, int left) {
#pragma unroll
    for (int i = 0; i < kRounds * kReads; ++i) {
      const int round = i / kReads, read = i % kReads;
      const bool inside = Tile::depth_of(item_of(round)) + read < left;
      const char* from = data + (inside ? offsets[round] + read * depth_bytes : 0);
      if constexpr (kArch.async_copies) {
        if (has_item(round)) copy_async(tile + Tile::place_of(item_of(round)), from, inside);
      } else {
        if constexpr (STAGES_AHEAD == 2) held[0][round][read].assign(held[1][round][read]);
        load_global(held[STAGES_AHEAD - 1][round][read], from);
      }
    }
    if (left > kTile.line) data += kTile.line * depth_bytes;
  }

  DEVICE void clear_from(int left) {
#pragma unroll
    for (int i = 0; i < kRounds * kReads * 4; ++i) {
      const int round = i / 4 / kReads, read = i / 4 % kReads;
      if (Tile::depth_of(item_of(round)) + read >= left) held[0][round][read].words[i % 4] = 0;
    }
  }

  DEVICE void commit(char* tile) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (has_item(round)) Tile::store(tile, item_of(round), held[0][round]);
    }
  }
};

// A stage holds kTile.line depths of both operands.
struct OperandStages {
  static constexpr bool kAsync = kArch.async_copies;
  static constexpr int kBytes = kConfig.stage_bytes();

  OperandCopy<TileOfA> a;
  OperandCopy<TileOfB> b;
  int left;  // the depths from the next stage's on

  DEVICE OperandStages(const ProductArgs& args, const Place& tile, int first, int depth)
      : a(args.a, tile.entry, tile.row, args.rows, first),
        b(args.b, tile.entry, tile.column, args.columns, first),
        left(depth) {
    if constexpr (STAGES_AHEAD == 2) fetch(nullptr);  // and the ring fetches the second
  }

  DEVICE void fetch(char* stage) {
    if (kAsync && left <= 0) return;
    a.fetch(stage, left);
    b.fetch(stage + kConfig.b_offset(), left);
    left -= kTile.line;
    // Without this, AMD's compiler sinks the loads below the products that should hide them.
    int nothing = 0;
    complete(nothing);
  }

  DEVICE void commit(char* stage) {
    if (left + (STAGES_AHEAD - 1) * kTile.line < 0) {
      a.clear_from(left + STAGES_AHEAD * kTile.line);
      b.clear_from(left + STAGES_AHEAD * kTile.line);
    }
    a.commit(stage);
    b.commit(stage + kConfig.b_offset());
  }
};

DEVICE void multiply_stage(WaveSums& sums, const char* stage, int wave) {
  constexpr int kTerms = kConfig.terms, kPieces = kConfig.wave_tiles();
  begin_products();
#pragma unroll
  for (int depth = 0; depth < kTile.line; depth += kTerms * kMmaK) {
    Operand a[kPieces][kTerms];
#pragma unroll
    for (int i = 0; i < kPieces * kTerms; ++i) {
      a[i / kTerms][i % kTerms] =
          TileOfA::load(stage, piece_row(wave, i / kTerms), depth + i % kTerms * kMmaK);
    }
#pragma unroll
    for (int f = 0; f < WaveSums::Part::kFragments; ++f) {
      Operand b[kTerms];
#pragma unroll
      for (int t = 0; t < kTerms; ++t) {
        b[t] = TileOfB::load(stage + kConfig.b_offset(), piece_column(wave) + f * kMmaN,
                             depth + t * kMmaK);
      }
#pragma unroll
      for (int p = 0; p < kPieces; ++p) {
        accumulate<kConfig.type, false>(sums.pieces[p].fragments[0][f], a[p], b);
      }
    }
  }
  constexpr int kFragments = WaveSums::Part::kFragments;
  end_products<kTile.line / kMmaK*(kPieces + kFragments),
               kTile.line / kMmaK / kTerms * kPieces * kFragments * (2 * kTerms - 1)>();
}

template <typename Epilogue, typename OwnArgs>
DEVICE void mainloop(const OwnArgs& args) {
  SHARED_MEMORY(shared, kConfig.shared_bytes());
  const u32 tiles = tile_count(args);
  if (block_index() >= tiles) return;
  const Place tile =
      nth_tile(args, chiplet_order(block_index(), tiles, kTile.as_launched ? 1 : args.chiplets));
  const int first = tile.split * args.split_depth, wave = wave_index();
  const int depth = smaller(args.split_depth, args.depth - first);
  Ring<OperandStages, kTile.stages> ring(shared, args, tile, first, depth);
  WaveSums sums = {};
#pragma unroll 1
  for (int done = 0; done < depth; done += STAGES_AHEAD * kTile.line) {
    multiply_stage(sums, ring.next(), wave);
    // Two stages take turns with their registers, so none is moved. One past the end has zeros.
    if constexpr (STAGES_AHEAD == 2) multiply_stage(sums, ring.next(), wave);
  }
  sums.finish<Epilogue>(args, tile, wave);
}
