#pragma once

#include <string>

#include "templates/check/tensors.hpp"

namespace attnjit::harness {

struct Comparison {
  std::string_view tensor;
  // Relative L2, over the lines without slack. For a logarithm, the largest difference.
  double error = 0;
  double bound = 0;
  std::string failure;  // empty if the output is right
};

// Compares the host's copy of an output with the reference. Besides the bound on the whole, no
// single line may be far off, and NaNs must be exactly where the reference has them.
Comparison compare(const Tensors& tensors, const Reference& reference, int role);

// "row 0.0.2, head 1, position 64"
std::string describe_line(const Index& index);

}  // namespace attnjit::harness
