// What token_mean and token_spread share. Each has one kernel, for all sizes.
#pragma once

#include "templates/operation.hpp"

namespace attnjit::templates::diffusion::gather {

// Their lists begin with these, as far as they go.
enum Role : uint8_t { kX, kAdd, kOut, kIndex, kWeights };

struct Fields {
  int32_t channels;
};

extern const Field kFields[1];
extern const KernelSpec kKernels[1];

// Members of Operation.
void plan_call(const Target& target, const Problem& problem, Plan& plan);
std::vector<Variant> all_variants(const Target& target, const Signature& signature);

}  // namespace attnjit::templates::diffusion::gather
