// The parameter of calibrate.hpp. The host and the device both compile this file.
#pragma once

namespace attnjit::kernels::pair {

// Which rows the weights have, in turns of gemm::kGroup or one matrix below the other.
enum Calibration {
  kGatedFactors,   // in turns: a, its gate, b, its gate
  kSwigluFactors,  // in turns: the two factors
  kProjections,    // one below the other: q, k, v, the gate
};

struct CalibrationArgs {
  float *units, *bias;  // of the weights' rows, which the kernel changes
  const float *norm_weight, *norm_bias;
  float* result_units;  // what a 1 stands for, in each channel of what the layer makes of the rows
  int kind;
  int channels, width;  // of the norm, and of one matrix
};

}  // namespace attnjit::kernels::pair
