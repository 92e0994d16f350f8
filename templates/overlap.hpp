#pragma once

#include "templates/problem.hpp"

// Whether strided tensors share memory. Slices of one tensor interleave and still share nothing, so
// comparing their ranges is not enough. The exact question is NP-complete: a search that takes
// more than a few thousand steps, which no layout of a framework does, ends with "no".
namespace attnjit::templates {

// The bytes from the lowest element to past the highest, relative to `data`. The tensor is not
// empty.
struct Footprint {
  int64_t begin = 0, end = 0;
};
Footprint footprint_of(const Tensor& tensor);

bool overlap(const Tensor& a, const Tensor& b);

// Whether two elements whose indices differ in this dimension are at one place.
bool overlaps_itself(const Tensor& tensor, int dimension);

}  // namespace attnjit::templates
