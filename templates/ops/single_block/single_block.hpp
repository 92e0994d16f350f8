#pragma once

#include "templates/operation.hpp"

namespace attnjit::templates::single_block {

struct Fields {
  Precision precision;
  int32_t channels, heads, hidden, z_channels, tokens;
  DType z;
};

}  // namespace attnjit::templates::single_block
