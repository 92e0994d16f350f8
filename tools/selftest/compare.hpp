#pragma once

#include <string>
#include <vector>

#include "selftest/reference.hpp"

namespace attnjit::selftest {

// The largest relative L2 error that an output of the case may have.
double error_bound(const Case& c, Role role);

struct Comparison {
  Role role;
  double error = 0;  // relative L2, over the lines without slack; for lse, the largest difference
  double bound = 0;
  std::string failure;  // empty if the output is right
};

// Compares the host's copy of an output with the reference. Besides the bound on the whole, no
// single line may be far off, and NaNs must be exactly where the reference has them.
Comparison compare(const Tensors& tensors, const Reference& reference, Role role);

// "row 0.0.2, head 1, position 64"
std::string describe_line(const Index& index);

}  // namespace attnjit::selftest
