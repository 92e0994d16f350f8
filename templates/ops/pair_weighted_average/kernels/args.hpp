// The host and the device both compile this file.
#pragma once

#include "templates/projection/kernels/args.hpp"

namespace attnjit::kernels::pair_weighted_average {

struct SoftmaxArgs {
  const float* scores;     // [heads, tokens, tokens]
  projection::Array mask;  // [tokens, tokens]
  char* operand;           // [heads, tokens, padded], for the GEMM
  int heads, tokens, padded;
  float inf, gain;
};

struct UpdateArgs {
  projection::Array m, out;  // [tokens, rows], of rows
  const char* averages;      // [heads, tokens, rows, head_dim]
  const char *gate_weights, *out_weights;
  int tokens, rows, head_dim, width;
  int residual;
  float eps;
};

}  // namespace attnjit::kernels::pair_weighted_average
