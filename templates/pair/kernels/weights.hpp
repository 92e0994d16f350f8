// The parameter of the two kernels that turn a layer's weights into panels. The host and the device
// both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::pair::weights {

constexpr int kMeasuredRows = 16, kMaxRows = 2048;
constexpr int kScratchBytes = 4352;  // of shared memory

struct Array {
  const void* data;  // null if absent
  Offset row, column;
  int type;
};

enum Input { kFirstNorm, kSecondNorm, kNoNorm };

struct Weight {
  Array values;
  int rows, depth;
  int input;  // what it multiplies
  Route route;

  constexpr int measuring_blocks() const { return ceil_div(rows, kMeasuredRows); }
  constexpr int packing_blocks() const {
    return round_up(rows, kPanel) / kHalfPanel * (depth / kPanel);
  }
};

struct Measures {
  float input_scale;
  float bounds[kMaxRows / kMeasuredRows];
};

struct Args {
  Weight weights[kMaxWeights];
  Array norms[2][2];
  Measures* measures;  // of each matrix
  Constants* constants;
  char* panels;
};

}  // namespace attnjit::kernels::pair::weights
