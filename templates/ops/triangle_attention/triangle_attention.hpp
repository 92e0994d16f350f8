#pragma once

#include "templates/ops/triangle_attention/kernels/args.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::triangle_attention {

using namespace pair;
using namespace kernels::triangle_attention;

extern const Operation kOperation;

// The matrices are in the order of Matrices.
enum OwnRole : uint8_t {
  kQWeight = kOwnRoles,
  kKWeight,
  kVWeight,
  kBiasWeight,
  kGateWeight,
  kOutWeight,
  kGateOffset,
  kOutOffset
};
enum OwnScalar : uint8_t { kEnding = kOwnScalars, kTransposeBias, kInf };

// composed.cpp
void plan_composed(const Target& target, const Problem& problem, Plan& plan);

}  // namespace attnjit::templates::triangle_attention
