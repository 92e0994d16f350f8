// The host and the device both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::transition {

using Args = pair::LayerArgs;

// Registers hold the sums of this many channels. A wider layer takes a pass for each such part,
// with matrices of its own.
constexpr int kPassChannels = 128;
enum Matrices { kMatrixA, kMatrixB, kMatrixOut, kPassMatrices };

// The order of the panels. For each pass and each kPanel hidden channels: the first halves of A and
// B together, their second halves, and then W.
struct WeightLayout {
  int channels, hidden;

  constexpr int passes() const { return ceil_div(channels, kPassChannels); }
  constexpr int across() const { return channels / kPanel; }
  constexpr int out_panels() const { return across() / passes(); }  // in one step
  constexpr int step_panels() const { return 2 * across() + out_panels(); }
  constexpr int pass_panels() const { return hidden / kPanel * step_panels(); }
  constexpr int panels() const { return passes() * pass_panels(); }

  constexpr pair::Route route(int pass, int matrix) const {
    const int first = pass * pass_panels();
    if (matrix == kMatrixOut) return pair::whole_panels(first + 2 * across(), 1, step_panels());
    return pair::half_panels(matrix, first, across(), step_panels());
  }
};

}  // namespace attnjit::kernels::transition
