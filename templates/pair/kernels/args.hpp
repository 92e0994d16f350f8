// What the pair layers pass to their kernels, and what those are specialised on. The host and the
// device both compile this file.
#pragma once

#include "templates/device/shapes.hpp"

namespace attnjit::kernels::pair {

constexpr int kMaxWidth = 256, kMaxWeights = 6;

// A row of the pair tensor is worked on in strips of this many positions.
constexpr int kStrip = 64;

// Weights are scaled so that no sum of a product with a norm's result passes this.
constexpr float kLargestSum = 128;

constexpr int kHalfPanel = kPanel / 2;  // rows

// Where a matrix's pieces of kHalfPanel rows and kPanel columns go, counted in half panels. Piece
// (r, c) is at first + r / 2 * even + r % 2 * odd + c * column.
struct Route {
  int first, even, odd, column;
};

// A matrix that fills panels, from number `first` on. The next kPanel rows are `down` panels
// further on, and the next kPanel columns `across`.
constexpr Route whole_panels(int first, int down, int across = 1) {
  return {2 * first, 2 * down, 1, 2 * across};
}

// A matrix that shares its panels with another, of which it takes half 0 or 1. The panels of its
// rows 32 to 63 are `second` further on than those of its first, and those from 64 on `down`.
constexpr Route half_panels(int half, int first, int second, int down) {
  return {2 * first + half, 2 * down, 2 * second, 2};
}

// What packing leaves beside the panels.
template <int kWidth>
struct NormsAndUnits {
  float norms[2][2][kWidth];     // the scaled weight and bias of the first norm and the second
  float units[kMaxWeights + 2];  // what a sum of 1 stands for, in each matrix's product
};
using Constants = NormsAndUnits<kMaxWidth>;

// Strips are numbered as matrices are, with those of one row in the place of the heads.
struct LayerArgs : BatchShape {
  View x, mask, out;
  int length;  // of a row
  int mask_type;
  int residual;
  float eps;
  int compute_units;
  int panel_count;
  const char* panels;
  const Constants* constants;

  constexpr int row_strips() const { return heads; }
  constexpr void set_row_strips(int count) { heads = count; }
  constexpr int strips() const { return outers * inners * rows * row_strips(); }
};

struct Config {
  Arch arch;
  int storage;  // the type of x and out
  int channels, hidden;
  int waves, blocks;  // see pair::Tiling
  int slots;          // for panels in shared memory
  bool resident;      // they hold all that the kernel uses
  int norm_width;     // of the constants in shared memory
  int planar;         // positions in an access to trimul's planes; 0 for those that a lane owns
  bool touches;       // the next strip's lines, to bring them into the cache
  int x_copies;       // of a strip in shared memory; see LineBuffer
  int other_bytes;    // there, for a strip of the kernel's other tensor; 0 if that is not buffered

  constexpr int threads() const { return waves * arch.wave_size; }
  constexpr int block_strips() const { return waves * arch.mma_m / kStrip; }

  // Each slot has two barriers, after the last.
  constexpr int constants_offset() const { return slots * (panel_shape(arch).term_bytes() + 16); }
  constexpr int constants_end() const {
    return constants_offset() + int{sizeof(Constants)} - 16 * (kMaxWidth - norm_width);
  }

  // Then come the buffers of each of the block's strips.
  constexpr int x_bytes() const { return x_copies * kStrip * channels * 2; }
  constexpr int buffers_offset(int strip) const {
    return round_up(constants_end(), 128) + strip * (x_bytes() + other_bytes);
  }
  constexpr int shared_bytes() const {
    return x_bytes() + other_bytes == 0 ? constants_end() : buffers_offset(block_strips());
  }

  // Blocks are persistent, so that each copies its weights once, or keeps its ring full.
  constexpr int block_count(const LayerArgs& args) const {
    const int wanted = ceil_div(args.strips(), block_strips());
    return wanted < args.compute_units * blocks ? wanted : args.compute_units * blocks;
  }
};

}  // namespace attnjit::kernels::pair
