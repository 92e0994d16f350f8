// The host and the device both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::transition {

using Args = pair::LayerArgs;

// Registers hold the sums of this many channels. A wider layer takes a pass for each such part,
// with matrices of its own.
constexpr int kPassChannels = 128;
enum Matrices { kMatrixA, kMatrixB, kMatrixOut, kPassMatrices };

}  // namespace attnjit::kernels::transition
