// What a kernel is specialised on, and the sizes that follow from it. The host and the device both
// compile this file, so that they agree on launch shapes and shared memory.
//
// A wave *owns* some positions of one sequence, held in registers, while the other sequence is
// *streamed* past it through shared memory. The forward pass owns queries and streams keys.
#pragma once

#include "templates/kernels/args.hpp"

namespace attnjit::kernels {

// The values of templates::Family and templates::Kernel.
enum LayerCode { kCdna, kRdna3, kRdna4, kVector, kMma, kHopper };
enum KernelCode {
  kPack,
  kForward,
  kForwardOnline,
  kBackwardPrepare,
  kBackwardQuery,
  kBackwardKey,
  kBackwardBias,
  kBackwardReduce,
};

// How a streamed tile enters a product.
enum Use {
  kOverDim = 1,        // summed over the head dimension, as k in q k^T
  kOverPositions = 2,  // summed over positions, as v in p v
  kOverBoth = 3,
};

constexpr int kChunk = 16;           // the depth of one matrix product
constexpr int kStep = 32;            // streamed positions between two looks at the running maximum
constexpr int kHelperThreads = 256;  // block size of the kernels with no matrix product
constexpr unsigned kGridWidth = 1 << 16;  // block b is at (b % width, b / width)
constexpr unsigned kRedoBlocks = 1024;    // the blocks that share the flagged queries
constexpr int kMaxPosition = 1 << 21;     // above any in a block, even past the end
constexpr int kWalkTurns = 4;
constexpr int kStatCount = 2;
constexpr int kSlabDims = 32;  // Hopper keeps a tile as slabs of this many dimensions

// Hopper's tensor maps: one for each of these tensors, read in boxes of one slab.
enum MapIndex { kMapK, kMapV, kMapQ, kMapGrad, kMapCount };
constexpr int kMapBytes = 128, kMapUnitBytes = 16, kBoxPositions = 64;

template <typename T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

struct Config {
  int layer, wave_size, kernel;
  int storage;  // the type of q, k and v
  int terms;    // 16-bit numbers whose sum stands for one operand: 3 keeps all of a float32
  int bias;     // the type of the packed bias
  bool pair_mask, aligned;
  int head_dim;
  int waves, row_groups, rows, tiles, steps, stages, blocks;  // see templates::Tile

  constexpr bool nvidia() const { return layer == kMma || layer == kHopper; }
  constexpr bool is_forward() const { return kernel == kForward || kernel == kForwardOnline; }
  constexpr bool is_redo() const { return kernel == kForwardOnline && storage != kF16; }

  // Owned positions in one matrix tile.
  constexpr int owned() const { return nvidia() ? 16 : wave_size / 2; }
  constexpr int threads() const { return waves * row_groups * wave_size; }
  // AMD bounds registers by the waves on one SIMD, of which a compute unit has four.
  constexpr int occupancy() const {
    return nvidia() ? blocks : ceil_div(blocks * waves * row_groups, 4);
  }
  constexpr int block_rows() const { return row_groups * rows; }
  constexpr int block_owned() const { return waves * tiles * owned(); }
  constexpr int block_streamed() const { return steps * kStep; }
  constexpr int padded_dim() const { return round_up(head_dim, kChunk); }

  // Whether tiles go from global to shared memory without passing through registers.
  constexpr bool asynchronous() const { return nvidia() && aligned && storage != kF32; }

  constexpr bool uses_tensor_maps() const { return layer == kHopper && asynchronous(); }

  // Whether the fast kernel redoes its own flagged queries, which saves a launch. On AMD that would
  // double the compile of every length, and in float32 it would cost the fast form registers.
  constexpr bool redoes_itself() const { return kernel == kForward && uses_tensor_maps(); }

  // Whether a block may walk: take kWalkTurns turns, each with the next rows. That shares the cost
  // of starting it, and a turn's first stages arrive during the last ones of the turn before.
  constexpr bool walks() const { return uses_tensor_maps() && is_forward(); }
  constexpr int walk_count(const Args& args) const {
    return walks() ? args.walked_rows / (kWalkTurns * block_rows()) : 0;
  }

  // The blocks that share out the rows: the walks, then blocks of one turn.
  constexpr int row_blocks(const Args& args) const {
    return ceil_div(args.rows, block_rows()) - walk_count(args) * (kWalkTurns - 1);
  }

  // AMD has no transposing load, so a tile that is summed over positions is stored transposed,
  // unless a second copy would not fit.
  constexpr bool transposed(int use) const {
    return !nvidia() && layer != kVector && (use & kOverPositions) != 0 &&
           (use != kOverBoth || terms * padded_dim() <= 128);
  }
  constexpr bool row_major(int use) const { return (use & kOverDim) != 0 || !transposed(use); }

  // Lines are an odd number of 16-byte units apart, which spreads them over all banks.
  static constexpr int pitch(int elements) { return elements * 2 + 16; }
  constexpr int row_major_bytes(int positions, int use) const {
    if (layer == kHopper) return positions * round_up(head_dim, kSlabDims) * 2;
    return row_major(use) ? positions * pitch(padded_dim()) : 0;
  }
  constexpr int term_bytes(int positions, int use) const {
    return row_major_bytes(positions, use) +
           (transposed(use) ? padded_dim() * pitch(positions) : 0);
  }
  constexpr int tile_bytes(int positions, int use) const {
    return block_rows() * terms * term_bytes(positions, use);
  }

  // A stage holds two streamed tiles, then vectors of floats, then any owned tiles, then any ones.
  constexpr int first_use() const {
    return kernel == kBackwardQuery || kernel == kBackwardKey ? kOverBoth : kOverDim;
  }
  constexpr int second_use() const {
    return is_forward() ? kOverPositions : kernel == kBackwardKey ? kOverBoth : kOverDim;
  }
  constexpr int vector_count() const { return kernel == kBackwardKey ? kStatCount : 1; }
  constexpr bool stages_owned() const { return kernel == kBackwardBias && asynchronous(); }

  // Hopper gets the softmax's sums from a column of ones next to v.
  constexpr bool has_ones() const { return layer == kHopper && is_forward() && terms == 1; }

  constexpr int second_offset() const { return tile_bytes(block_streamed(), first_use()); }
  constexpr int vectors_offset() const {
    return second_offset() + tile_bytes(block_streamed(), second_use());
  }
  constexpr int owned_offset() const {
    return round_up(vectors_offset() + block_rows() * vector_count() * block_streamed() * 4,
                    layer == kHopper ? 512 : 16);
  }
  constexpr int ones_offset() const {
    return owned_offset() + (stages_owned() ? 2 * tile_bytes(block_owned(), kOverDim) : 0);
  }
  constexpr int stage_bytes() const {
    return ones_offset() + (has_ones() ? kChunk * kSlabDims * 2 : 0);
  }
  constexpr int shared_bytes() const {
    return stages * (stage_bytes() + (uses_tensor_maps() ? 16 : 0));
  }
};

}  // namespace attnjit::kernels
