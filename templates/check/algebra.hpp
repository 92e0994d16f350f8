// What float64 references are made of. A matrix is a Line in row-major order.
#pragma once

#include <span>

#include "templates/check/numbers.hpp"

namespace attnjit::harness {

using Values = std::span<const double>;

// x w^T + bias, for rows of `depth` numbers. The bias may be empty.
Line linear(Values x, Values weight, size_t depth, Values bias = {});

// Each row of `width` numbers with the mean 0 and the variance 1, times weight, plus bias. Either
// may be empty.
Line layer_norm(Values x, size_t width, double eps, Values weight = {}, Values bias = {});

// change(x[i], y[i]) for each i. A shorter y repeats.
template <typename Change>
Line combined(Line x, Values y, Change change) {
  for (size_t i = 0; i < x.size(); ++i) x[i] = change(x[i], y[i % y.size()]);
  return x;
}

inline double silu(double x) { return x * sigmoid(x); }

}  // namespace attnjit::harness
