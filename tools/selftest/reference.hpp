#pragma once

#include <array>
#include <vector>

#include "selftest/tensors.hpp"

namespace attnjit::selftest {

// A score of this value stands for a mask of -inf, or false. The true value is not specified.
constexpr double kMaskedScore = -1e30;

// What one output should hold, in the order of Tensors::lines().
struct Expected {
  std::vector<double> values;

  // For each line, the relative error that comes from holding its scores in fp32 at all. It is 0
  // unless the scores are beyond +-32, as in a row that is fully masked at -1e4.
  std::vector<double> slack;
};

using Reference = std::array<Expected, kRoles>;

// Attention and its gradients in float64, from the inputs as they are stored.
//
// The mask is added in fp32, so one of -1e9 or less absorbs the score, and a fully masked query
// gets the mean of v. A query whose bias is -inf for all keys gets zeros. With Precision::kBF16, q,
// k and v are rounded to bf16 first.
Reference compute_reference(const Tensors& tensors);

}  // namespace attnjit::selftest
