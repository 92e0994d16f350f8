// How the kernels with products divide their work. A wave owns queries and streams keys, or the
// other way round for the gradients of k and v.
#include <arch/stage_ring>

#include "templates/ops/attention/kernels/block_order.hpp"

constexpr int kWaves = kConfig.waves, kRows = kConfig.rows, kTiles = kConfig.tiles;
constexpr int kBlockRows = kConfig.block_rows(), kBlockOwned = kConfig.block_owned();
constexpr int kBlockStreamed = kConfig.steps * kStep, kSharedBytes = kConfig.shared_bytes();
constexpr int kWarpgroups = kWaves * kConfig.row_groups / kWarpgroupWaves;
constexpr bool kOwnsKeys = kConfig.kernel == kBackwardKey, kPersistent = kConfig.persistent();

using Numbers = Format<kConfig.type, kTerms>;
using HeadOperand = OperandTile<Numbers, kTiles, kHeadDim, !kConfig.bias_gradient || kRows == 1>;
using HeadSums = AccumulatorTile<kTiles, kHeadDim>;
using Slot = Stage<kConfig.stage()>;
using SequenceRing = StageRing<kConfig.stage(), kPersistent, copy_for(kConfig.stage())>;

DEVICE int owned_length(const Args& args) {
  return kOwnsKeys ? key_count(args) : query_count(args);
}
DEVICE int streamed_length(const Args& args) {
  return kOwnsKeys ? query_count(args) : key_count(args);
}

// The evenness flags: whether a sequence is known to fill its last tile.
DEVICE bool even_owned() {
  return is_known_multiple(kOwnsKeys ? kFixedKeys : kFixedQueries, kBlockOwned);
}
DEVICE bool even_streamed() {
  return is_known_multiple(kOwnsKeys ? kFixedQueries : kFixedKeys, kBlockStreamed);
}

// Where a wave works.
struct WorkTile {
  BatchIndex batch;  // of the block's first row
  int row_block;
  int rows;       // that the block has left
  int first_row;  // of the wave, within the block
  int first;      // owned position
  u32 wave = wave_index();

  DEVICE explicit WorkTile(const Args& args) {
    const u32 block = block_index();
    const int owned_block =
        place_block(args, block, ceil_div(owned_length(args), kBlockOwned), batch);
    row_block = batch.row;
    const int persistent = kConfig.persistent_blocks(args);
    batch.row = (row_block + smaller(row_block, persistent) * (args.iterations - 1)) * kBlockRows;
    rows = kPersistent && row_block < persistent ? args.iterations * kBlockRows : kBlockRows;
    if (kBlockRows > 1 || kConfig.bias_gradient) rows = smaller(rows, args.rows - batch.row);

    first_row = kBlockRows == kRows ? 0 : wave / kWaves * kRows;
    first = owned_block * kBlockOwned + wave % kWaves * kTiles * kMmaM;
    __builtin_assume(first >= 0 && first < kMaxPosition);
  }

  // Returns false if there are no more.
  DEVICE bool next_rows() {
    batch.row += kBlockRows;
    rows -= kBlockRows;
    return kPersistent && rows > 0;
  }

  // Rows past the last repeat it, and their results are not stored.
  DEVICE bool has_row(int r) const { return kBlockRows == 1 || first_row + r < rows; }
  DEVICE BatchIndex row(int r) const {
    const int later = kBlockRows == 1 ? 0 : smaller(first_row + r, rows - 1);
    return {batch.outer, batch.inner, batch.row + later, batch.head};
  }

  // The end of the owned positions. The compiler drops every comparison that cannot fail.
  static DEVICE int end(const Args& args) {
    return even_owned() ? 2 * kMaxPosition : owned_length(args);
  }
  DEVICE bool warpgroup_has_work(const Args& args) const {
    return first - first % (kWarpgroupWaves * kTiles * kMmaM) < end(args);
  }

  DEVICE SequenceRing open_ring(const Args& args, char* shared) const {
    const int length = streamed_length(args);
    const StageSources sources = {
        kOwnsKeys   ? args.q
        : kConverts ? args.converted_k
                    : args.k,
        kOwnsKeys   ? args.grad_ungated
        : kConverts ? args.converted_v
                    : args.v,
        args.tensor_maps + (kOwnsKeys ? kMapQ : kMapK) * kMapBytes,
        kOwnsKeys ? args.query_stats : args.packed_mask.by_query,
        kOwnsKeys ? static_cast<const BatchShape&>(args) : args.packed_mask.shape,
        length,
        round_up(length, kStep),
        even_streamed(),
        wave};
    return {shared, sources, batch, rows};
  }
};
