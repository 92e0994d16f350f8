#pragma once

#include "templates/operation.hpp"

namespace attnjit::templates::pair_weighted_average {

enum Role : uint8_t {
  kM,
  kZ,
  kMask,
  kNormWeight,
  kNormBias,
  kZNormWeight,
  kZNormBias,
  kZWeight,
  kVWeight,
  kGateWeight,
  kOutWeight,
  kOut
};

struct Fields {
  DType dtype;
  Precision precision;
  int32_t channels, heads, head_dim, z_channels;
  DType z;
};

}  // namespace attnjit::templates::pair_weighted_average
