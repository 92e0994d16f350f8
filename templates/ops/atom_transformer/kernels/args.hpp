// What the atom transformer passes to its kernels, and what those are specialised on. The host and
// the device both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::atoms {

constexpr int kQueries = 32, kKeys = 128;  // of a window
constexpr int kMaxHidden = 512;

// The parts of an atom's row in the workspace. Attention's result takes the place of q.
enum Projection { kQ, kG, kK, kV, kProjections };

// The gate is stored after its sigmoid, times this, so that a small one keeps its digits.
constexpr float kGateGain = 0x1p14f;

// What k and v are projections of.
enum KeyNorm { kQueriesInput, kNormOfX, kNormOfQueriesInput };

// A block's panels, in the order of their use: those of `project`, and then those of `finish`. With
// two terms a panel has half as many rows: their larger terms, and then their smaller ones.
struct PanelCounts {
  int channels, hidden, terms, factors;

  constexpr int across() const { return channels / kPanel; }
  constexpr int square() const { return across() * across() * terms; }
  constexpr int project() const { return kProjections * square(); }

  // For kPanel hidden values: the rows of each factor, and then the columns of the last matrix.
  constexpr int hidden_step() const { return (factors + 1) * across() * terms; }
  constexpr int finish() const { return square() + hidden / kPanel * hidden_step(); }
  constexpr int all() const { return project() + finish(); }
};

// ---- arrange ----

// The GEMM's operands of the first block, and its panels.
struct ArrangeArgs {
  const char *projections, *out, *up, *down;
  char* panels;
  Offset block_bytes;
  PanelCounts counts;
  int blocks;
};

// ---- project and finish ----

// A row of the strips is a sample. The units are those of the GEMM's operands.
struct RowArgs : pair::LayerArgs {
  View modulation, projections;
  const float *projection_units, *projection_bias;
  const float *out_units, *up_units, *down_units;
};

constexpr int kVectorFloats = 1024;  // a block keeps so many units and biases in shared memory

struct RowConfig {
  Arch arch;
  PanelCounts counts;
  int key_norm;
  int waves, blocks;
  int slots;      // for panels in shared memory
  bool resident;  // they hold all that the kernel uses

  constexpr int threads() const { return waves * arch.wave_size; }
  constexpr int block_strips() const { return waves * arch.mma_m / pair::kStrip; }

  // Each slot has two barriers, after the last.
  constexpr int vectors_offset() const { return slots * (panel_shape(arch).term_bytes() + 16); }
  constexpr int shared_bytes() const { return vectors_offset() + kVectorFloats * 4; }

  constexpr int block_count(const RowArgs& args) const {
    const int wanted = ceil_div(args.strips(), block_strips());
    return wanted < args.compute_units * blocks ? wanted : args.compute_units * blocks;
  }
};

// ---- attend ----

// In a view, `inner` is the batch, and `row` the sample or, in the bias, the window.
struct WindowArgs {
  View q, k, v, bias;
  const int* first_keys;
  const float* score_unit;  // what a product of q and k stands for
  float scale;
  int batch, samples, atoms, windows;
};

struct WindowConfig {
  Arch arch;
  int heads, dim, terms;
  int block_heads;

  constexpr int head_threads() const { return kQueries / arch.mma_m * arch.wave_size; }
  constexpr TileShape tile(Use use) const { return {arch, kKeys, dim, terms, use}; }

  // A head's values take the place of its keys.
  constexpr int head_bytes() const {
    const int keys = tile(kOverDim).term_bytes(), values = tile(kOverPositions).term_bytes();
    return terms * (keys > values ? keys : values);
  }
};

}  // namespace attnjit::kernels::atoms
