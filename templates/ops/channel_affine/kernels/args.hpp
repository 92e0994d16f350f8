// The host and the device both compile this file.
#pragma once

#include "templates/device/shapes.hpp"

namespace attnjit::kernels::channel_affine {

struct Args {
  const float *x, *weight, *bias;  // the bias may be null
  float* out;
  Offset elements;
  float gain;
};

struct Tiling {
  int waves;  // in a block
  int items;  // elements for each thread
};

}  // namespace attnjit::kernels::channel_affine
