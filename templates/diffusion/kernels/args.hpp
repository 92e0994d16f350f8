// The host and the device both compile this file.
#pragma once

#include "templates/gemm/kernels/args.hpp"

namespace attnjit::kernels::diffusion {

// Each is a column of floats for each block.
struct CalibrationArgs {
  gemm::Matrices query_shift_units, key_shift_units;  // of the weights of those two AdaLNs' shifts
  gemm::Matrices q_units, q_bias, k_units, v_units;   // which the kernel changes
  gemm::Matrices up_units;
  gemm::Matrices mixed_units, hidden_units, one;  // which it writes
  gemm::Matrices score_unit;                      // and this, for atoms
  int channels, conditioning_channels, hidden;
  int factors;
  int blocks;
};

}  // namespace attnjit::kernels::diffusion
