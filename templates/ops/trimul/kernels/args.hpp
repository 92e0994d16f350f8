// The host and the device both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::trimul {

enum Matrices { kMatrixA, kMatrixAGate, kMatrixB, kMatrixBGate, kMatrixGate, kMatrixOut };

constexpr int kGroup = kPanel / 2;  // hidden channels that share a panel with their gates
constexpr int kProductTile = 128;   // rows and columns of a block of the product kernel

// For each hidden channel, product = a b^T. All three are planar.
struct Args : pair::LayerArgs {
  View a, b, product;
  int groups;    // that this launch works on, and a and b hold
  float shrink;  // multiplies a and b, so that the product fits float16
};

}  // namespace attnjit::kernels::trimul
