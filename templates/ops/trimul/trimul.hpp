#pragma once

#include "templates/ops/trimul/kernels/args.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::trimul {

using namespace pair;
using namespace kernels::trimul;

extern const Operation kOperation;

// The matrices are in the order of Matrices.
enum OwnRole : uint8_t {
  kAWeight = kOwnRoles,
  kAGateWeight,
  kBWeight,
  kBGateWeight,
  kGateWeight,
  kOutWeight,
  kOutNormWeight,
  kOutNormBias,
  kFactors,
  kProduct,
  kAOffset,
  kAGateOffset,
  kBOffset,
  kBGateOffset,
  kGateOffset,
  kOutOffset
};
enum OwnScalar : uint8_t { kIncoming = kOwnScalars, kFirstChannel };

// composed.cpp
void plan_composed(const Target& target, const Problem& problem, Plan& plan);

}  // namespace attnjit::templates::trimul
