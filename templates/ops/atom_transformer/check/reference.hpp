// What the checks of atom_transformer and atom_conditioning share.
#pragma once

#include "templates/diffusion/check/blocks.hpp"

namespace attnjit::templates::atom_transformer {

// The models' atom transformers, with `tokens` standing for the atoms.
constexpr diffusion::Fields openfold3_with(int atoms) {
  return {128, 128, 256, Precision::kTF32, 0, 1, 4, atoms};
}
constexpr diffusion::Fields protenix_with(int atoms) {
  return {128, 128, 256, Precision::kTF32, 0, 2, 4, atoms};
}
constexpr diffusion::Fields boltz_with(int atoms) {
  return {128, 128, 256, Precision::kFull, 1, 0, 4, atoms};
}

constexpr int kAtomsPerToken = 8;

// The results of atom_conditioning and of atom_transformer, in float64.
harness::Line modulation_of(const diffusion::StackSpec& spec, const harness::NamedValues& in);
harness::Line stack_of(const diffusion::StackSpec& spec, const harness::NamedValues& in);

}  // namespace attnjit::templates::atom_transformer
