// What a kernel is specialised on, and the sizes that follow from it. The host and the device both
// compile this file.
#pragma once

#include "templates/ops/attention/kernels/args.hpp"

namespace attnjit::kernels::attention {

enum KernelCode {
  kPack,
  kForward,
  kBackwardPrepare,
  kBackwardQuery,
  kBackwardKey,
  kBackwardReduce
};
enum FixedSize { kFixedHeads, kFixedQueries, kFixedKeys };
enum MapIndex { kMapK, kMapV, kMapQ, kMapGrad, kMapCount };

constexpr int kStagedHeadDim = kAtomDims;  // the largest of a staged pass
constexpr int kStep = 32;  // streamed positions that are padded, masked and skipped together
constexpr int kMaxPosition = 1 << 21;  // above any in a block, even past the end

// What the backward kernels know of a query. The logarithm is in the units of the scores.
enum Statistic { kLogSum, kMinusDelta, kStatCount };

// A mask this low absorbs any usual score in float32. bfloat16 rounds -1e9 to just below it.
constexpr float kAbsorbingMask = -9e8f;

// A bias *stands out*, so that such a mask may not absorb it, if a lane's part of a step sums to
// this.
constexpr float kOutstandingBias = 0x1p20f;

// Of the staged forward pass: the registers of its producer's threads, and its barriers and tasks.
constexpr int kProducerRegisters = 24, kTaskRingBytes = 1024;

// In which order blocks take their work. NVIDIA's is always kAsLaunched.
enum Order { kInBands, kAsLaunched, kInWholeRows, kInNarrowBands };

// Blocks are numbered by their place in a band of the owned positions, then by their head among
// some neighbours, then by their rows, and only then by band and by the other heads.
struct BlockOrder {
  int band, bands;  // the last band is filled up with blocks that do nothing
  int heads;
  int row_blocks;  // that one chiplet gets together
};

struct Config {
  Arch arch;
  int kernel;
  int storage;      // the type of q, k and v
  int type, terms;  // of the products' operands
  int bias;         // the type of the packed bias
  bool pair_mask, aligned, bias_gradient;
  bool staged;  // see forward_staged.hpp
  int head_dim;
  int waves, row_groups, rows, tiles, steps, stages, blocks, order;  // see attention::Tiling

  // Whether the pack kernel makes float16 copies of k and v.
  constexpr bool converts() const { return storage == kF32 && type == kF16; }
  constexpr bool sums_by_mma() const { return arch.sums_by_mma && terms == 1; }

  // A staged pass has one more warpgroup, for its producer.
  constexpr int threads() const {
    return (waves * row_groups + (staged ? arch.warpgroup_waves : 0)) * arch.wave_size;
  }
  constexpr int block_rows() const { return row_groups * rows; }
  constexpr int block_owned() const { return waves * tiles * arch.mma_m; }

  // k and v with the mask, or q and the gradient with their statistics.
  constexpr StageShape stage() const {
    const bool forward = kernel == kForward, owns_keys = kernel == kBackwardKey;
    return {.arch = arch,
            .storage = converts() ? kF16 : storage,
            .type = type,
            .terms = terms,
            .aligned = aligned,
            .positions = steps * kStep,
            .dim = head_dim,
            .first_use = forward ? kOverDim : kOverBoth,
            .second_use = forward     ? kOverPositions
                          : owns_keys ? kOverBoth
                                      : kOverDim,
            .vectors = owns_keys   ? kStatCount
                       : pair_mask ? 0
                                   : 1,
            .ones = forward && sums_by_mma() && arch.warpgroup_waves > 1,
            .rows = block_rows(),
            .stages = stages,
            .threads = threads()};
  }

  // A staged pass has an area beside each stage, for its warpgroups' queries or for their bias.
  constexpr int area_bytes() const {
    const int queries = row_groups * kAtomDims * 2, floats = steps * kStep * 4;
    return block_owned() * (queries > floats ? queries : floats);
  }
  constexpr int shared_bytes() const {
    return staged ? stages * (stage().stage_bytes() + area_bytes()) + kTaskRingBytes
                  : stage().shared_bytes();
  }

  // What the producer's warpgroup gives up of an even share goes to the others.
  constexpr int consumer_registers() const {
    constexpr int kRegisters = 1 << 16, kGranule = 8;
    const int share = kRegisters / threads() / kGranule * kGranule;
    const int consumers = waves * row_groups / arch.warpgroup_waves;
    return share + (share - kProducerRegisters) / consumers / kGranule * kGranule;
  }

  // A persistent block shares the cost of its start between several sets of rows, and the first
  // keys of one arrive during the last of the one before. It can also sum over them.
  constexpr bool persistent() const {
    return bias_gradient || (kernel == kForward && stage().uses_tensor_maps());
  }
  constexpr int persistent_blocks(const Args& args) const {
    if (bias_gradient) return args.splits;
    return persistent() ? args.persistent_rows / (args.iterations * block_rows()) : 0;
  }

  // The blocks that share out the rows: the persistent ones, then one for each set that is left.
  constexpr int row_blocks(const Args& args) const {
    if (bias_gradient) return args.splits;
    return ceil_div(args.rows, block_rows()) - persistent_blocks(args) * (args.iterations - 1);
  }

  // The blocks that run side by side on a chiplet find in its cache what one of them has fetched.
  // Those of one row and head share k and v, and those of one head and place share the bias, so
  // they should be about as many rows as places. Heads that lie in one line of the cache stay
  // together.
  constexpr BlockOrder block_order(const Args& args, int owned_blocks, int heads) const {
    constexpr int kLineBytes = 128, kBandPositions = 1024, kFewRowBlocks = 16;
    const bool many_rows = row_blocks(args) >= kFewRowBlocks;
    BlockOrder result = {owned_blocks, 1, heads, many_rows ? 1 : row_blocks(args)};
    const bool shares_bias = bias != kNone && !pair_mask && args.packed_bias.shape.rows == 1;
    if (!shares_bias || order == kAsLaunched || order == kInWholeRows) return result;

    int line_heads = 1;
    while (line_heads * head_dim * (stage().storage == kF32 ? 4 : 2) < kLineBytes) line_heads *= 2;
    if (heads % line_heads == 0) result.heads = line_heads;
    if (!many_rows) return result;
    const int widest = ceil_div(kBandPositions / (order == kInBands ? 1 : 2), block_owned());
    result.bands = ceil_div(owned_blocks, widest);
    result.band = ceil_div(owned_blocks, result.bands);
    return result;
  }

  // With doubled operands, this wave has no room for a second stage or for a loop without masks.
  constexpr bool short_of_registers() const {
    return arch.doubled_operands && kernel == kBackwardKey && terms == 1 && head_dim == 48;
  }
};

}  // namespace attnjit::kernels::attention
