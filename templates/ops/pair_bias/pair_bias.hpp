#pragma once

#include "templates/operation.hpp"

namespace attnjit::templates::pair_bias {

extern const Operation kOperation;

enum Role : uint8_t { kZ, kWeight, kNormWeight, kNormBias, kOut, kPackedBias };
enum Scalar : uint8_t { kEps };

struct Fields {
  DType dtype;
  int32_t channels;
};

}  // namespace attnjit::templates::pair_bias
