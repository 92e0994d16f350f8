// The host and the device both compile this file.
#pragma once

#include "templates/projection/kernels/args.hpp"

namespace attnjit::kernels::pair_bias {

struct Args {
  projection::Array z;  // [batch, queries, keys], of rows
  const char* weights;  // an output is a head of one of the model's blocks
  float* out;           // [blocks, batch, heads, floats]
  Offset block_stride;
  int batch, tokens, heads, outputs;
  int floats;  // of one matrix
  int packed;  // they are in attention's order
  float eps;
};

}  // namespace attnjit::kernels::pair_bias
