// Which block does what. Config::block_order() says why.
#include "templates/device/chiplets.hpp"
#include "templates/ops/attention/kernels/constants.hpp"

// Sets `batch`, whose row counts blocks of rows, and returns which of that matrix's `owned_blocks`
// this block is. A block with no work gets an `outer` past the last.
DEVICE int place_block(const Args& args, u32 block, int owned_blocks, BatchIndex& batch) {
  if constexpr (kConfig.order == kAsLaunched) {
    const int owned_block = take(block, owned_blocks);
    const BatchShape blocks = {args.outers, args.inners, kConfig.row_blocks(args),
                               size_or(kFixedHeads, args.heads)};
    batch = nth_matrix(block, blocks, args.heads_adjacent != 0);
    return owned_block;
  }

  const int heads = size_or(kFixedHeads, args.heads), row_blocks = kConfig.row_blocks(args);
  const BlockOrder order = kConfig.block_order(args, owned_blocks, heads);
  const u32 count =
      static_cast<u32>(order.band * order.bands) * heads * row_blocks * args.inners * args.outers;
  const u32 run = static_cast<u32>(order.band * order.heads) * order.row_blocks;
  if (block < count) block = chiplet_runs(block, count, args.chiplets, run);
  int owned_block = take(block, order.band);
  batch.head = take(block, order.heads);
  batch.row = take(block, row_blocks);
  if (order.bands > 1) owned_block += take(block, order.bands) * order.band;
  batch.head += take(block, heads / order.heads) * order.heads;
  batch.inner = block == 0 ? 0 : take(block, args.inners);
  batch.outer = owned_block < owned_blocks ? static_cast<int>(block) : args.outers;
  return owned_block;
}
