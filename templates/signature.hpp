#pragma once

#include <string>
#include <string_view>

#include "templates/problem.hpp"

namespace attnjit::templates {

// All that decides which kernels a call needs, apart from the target and the row count. Presets
// produce signatures, and a job records them.
struct Signature {
  int32_t heads = 0;
  int32_t head_dim = 0;
  int32_t queries = 0;  // queries and keys are both 0 for "any length"
  int32_t keys = 0;
  DType dtype = DType::kBF16;
  DType bias = DType::kNone;
  Precision precision = Precision::kFull;
  bool shared_bias = true;  // there are several rows, and they share the bias
  bool pair_mask = false;   // the mask differs between queries
  bool aligned = true;      // q, k, v and the like can be read in 16-byte pieces
  bool backward = false;
  bool bias_gradient = false;

  // Whether a head's dimensions divide into such pieces.
  bool can_be_aligned() const { return head_dim % 8 == 0; }

  bool operator==(const Signature&) const = default;
};

// One line of `name=value` words, and its inverse, which throws on a bad line.
std::string to_string(const Signature& signature);
Signature parse_signature(std::string_view line);

// Throws if no kernel can serve the signature, naming the field and its limit.
void validate(const Signature& signature);

}  // namespace attnjit::templates
