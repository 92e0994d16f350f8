// The parameter of the kernels that copy tensors for the composed layers. The host and
// the device both compile this file.
#pragma once

#include "templates/device/shapes.hpp"

namespace attnjit::kernels::pair {

// to = from * sigmoid(gate) * (factor + offset) * gain. An absent tensor is left out, and an absent
// factor is 1. The factor may have any type. The others are float32, or float16 for `turn_halves`.
struct CopyArgs {
  View from, gate, factor, to;
  BatchShape shape;
  int positions, columns;
  int padded_positions;  // of `to`, which gets zeros there
  int factor_type;
  float offset, gain;
};

// The tile of one block of `turn`.
constexpr int kTurnPositions = 64, kTurnColumns = 32;

}  // namespace attnjit::kernels::pair
