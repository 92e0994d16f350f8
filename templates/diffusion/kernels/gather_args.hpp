// The parameter of the two kernels that move rows between atoms and tokens. The host and the device
// both compile this file.
#pragma once

#include "templates/device/shapes.hpp"

namespace attnjit::kernels::diffusion {

constexpr int kGatherChannels = 4;  // of one thread

// In a view, `inner` is the batch and `row` the sample. An index or a weight has one column.
struct GatherArgs {
  View x, add, out;
  View index, weights;
  int batch, samples, channels;
  int x_positions, out_positions;
};

}  // namespace attnjit::kernels::diffusion
