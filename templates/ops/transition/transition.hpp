#pragma once

#include "templates/ops/transition/kernels/args.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::transition {

using namespace pair;
using namespace kernels::transition;

extern const Operation kOperation;

enum OwnRole : uint8_t { kAWeight = kOwnRoles, kBWeight, kOutWeight };

}  // namespace attnjit::templates::transition
