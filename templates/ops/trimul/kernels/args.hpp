// The host and the device both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::trimul {

enum Matrices { kMatrixA, kMatrixAGate, kMatrixB, kMatrixBGate, kMatrixGate, kMatrixOut };

constexpr int kGroup = kPanel / 2;  // hidden channels that share a panel with their gates

// The order of the panels. The factors kernel reads, for each kGroup hidden channels, A with Ga and
// then B with Gb. The update kernel then reads, for each kPanel channels of out, G and then W.
struct WeightLayout {
  int channels, hidden;

  static constexpr int kGroupProducts = 2;

  constexpr int across() const { return channels / kPanel; }
  constexpr int group_panels() const { return kGroupProducts * across(); }
  constexpr int factor_panels() const { return hidden / kGroup * group_panels(); }
  constexpr int update_step() const { return across() + hidden / kPanel; }
  constexpr int update_panels() const { return across() * update_step(); }
  constexpr int panels() const { return factor_panels() + update_panels(); }

  constexpr pair::Route route(int matrix) const {
    if (matrix == kMatrixGate) return pair::whole_panels(factor_panels(), update_step());
    if (matrix == kMatrixOut) return pair::whole_panels(factor_panels() + across(), update_step());
    return pair::half_panels(matrix % 2, matrix / 2 * across(), group_panels(), 2 * group_panels());
  }
};

// For each hidden channel, product = a b^T. All three are planar.
struct Args : pair::LayerArgs {
  View a, b, product;
  int groups;    // that this launch works on, and a and b hold
  float shrink;  // multiplies a and b, so that the product fits float16
};

}  // namespace attnjit::kernels::trimul
