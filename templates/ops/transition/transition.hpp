#pragma once

#include "templates/ops/transition/kernels/args.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::transition {

using namespace pair;
using namespace kernels::transition;

extern const Operation kOperation;

enum OwnRole : uint8_t { kAWeight = kOwnRoles, kBWeight, kOutWeight, kAOffset, kOutOffset };
enum OwnScalar : uint8_t { kRelu = kOwnScalars, kRms };

// composed.cpp
void plan_composed(const Target& target, const Problem& problem, Plan& plan);

}  // namespace attnjit::templates::transition
