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

constexpr int kStep = 32;  // streamed positions that are padded, masked and skipped together
constexpr int kMaxPosition = 1 << 21;  // above any in a block, even past the end

// What the backward kernels know of a query. The logarithm is in the units of the scores.
enum Statistic { kLogSum, kMinusDelta, kStatCount };

// A mask this low absorbs any usual score in float32. bfloat16 rounds -1e9 to just below it.
constexpr float kAbsorbingMask = -9e8f;

struct Config {
  Arch arch;
  int kernel;
  int storage;      // the type of q, k and v
  int type, terms;  // of the products' operands
  int bias;         // the type of the packed bias
  bool pair_mask, aligned, bias_gradient;
  int head_dim;
  int waves, row_groups, rows, tiles, steps, stages, blocks;  // see attention::Tiling

  // Whether the pack kernel makes float16 copies of k and v.
  constexpr bool converts() const { return storage == kF32 && type == kF16; }
  constexpr bool sums_by_mma() const { return arch.sums_by_mma && terms == 1; }

  constexpr int threads() const { return waves * row_groups * arch.wave_size; }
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

  // With doubled operands, this wave has no room for a second stage or for a loop without masks.
  constexpr bool short_of_registers() const {
    return arch.doubled_operands && kernel == kBackwardKey && terms == 1 && head_dim == 48;
  }
};

}  // namespace attnjit::kernels::attention
