#pragma once

#include "templates/operation.hpp"

namespace attnjit::templates::outer_product_mean {

enum Role : uint8_t {
  kM,
  kMask,
  kNormWeight,
  kNormBias,
  kAWeight,
  kBWeight,
  kOutWeight,
  kOutBias,
  kResidual,
  kOut
};

struct Fields {
  DType dtype;
  Precision precision;
  int32_t channels, hidden, out_channels;
  DType out;
};

}  // namespace attnjit::templates::outer_product_mean
