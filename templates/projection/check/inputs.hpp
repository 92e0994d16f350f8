// What the checks of the operations that project rows share.
#pragma once

#include "templates/check/algebra.hpp"
#include "templates/check/plain_case.hpp"

namespace attnjit::templates::projection {

enum class Inputs : uint8_t {
  kNormal,
  kLarge,         // activations of 1e4
  kOutlier,       // one channel is 1,000 times the rest, and the norm's weight makes up for it
  kWildWeights,   // the outputs of one layer are from 1e-6 to 1e6, and the next makes up for it
  kAtTheirBound,  // every row is the one that gives the largest sums
};

// Turns normal noise into activations with rows of this width, and their norm's weight.
void shape_activations(Inputs inputs, harness::Line& rows, harness::Line& norm_weight,
                       size_t width);

// Turns it into a layer's weights.
void shape_weights(Inputs inputs, harness::Line& weight, size_t depth);

// The size of one of a layer's outputs, with kWildWeights.
double wild_size(size_t output);

// The case at a size whose reference would take minutes. Its results must only be written whole,
// and be the same each time.
harness::Case for_timing(harness::Case c);

}  // namespace attnjit::templates::projection
