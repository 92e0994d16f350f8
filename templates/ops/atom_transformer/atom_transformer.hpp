// What the host sides of atom_transformer and atom_conditioning share.
#pragma once

#include "templates/diffusion/blocks.hpp"
#include "templates/ops/atom_transformer/kernels/args.hpp"

namespace attnjit::templates::atom_transformer {

using diffusion::Fields;
namespace atoms = kernels::atoms;

extern const Operation kOperation;

constexpr int kKeyAdaLn = diffusion::kOwnRoles;  // the first role of the keys' AdaLN

// Those of a call that has all the weights which its signature implies.
std::vector<Variant> all_variants(const Target& target, const Signature& signature);

// The last two say what a call's tensors may not: what `packed` or `modulation` was made for.
inline constexpr ScalarSpec kScalars[] = {
    DIFFUSION_SCALARS,
    {"key_norm", ScalarSpec::kCount, 0, 0, atoms::kNormOfQueriesInput},
    {"channels", ScalarSpec::kCount},
    {"conditioning_channels", ScalarSpec::kCount}};

// Only attention needs the last one.
inline constexpr Field kFields[] = {DIFFUSION_FIELDS,
                                    {"key_norm", offsetof(Fields, key_norm), Field::kChoice,
                                     "key_norm", atoms::kNormOfQueriesInput, "key_norm"},
                                    size_field("heads", offsetof(Fields, heads), 16)};
constexpr auto kFieldsOfWeights = std::span(kFields).first(std::size(kFields) - 1);

// ---- packing.cpp ----

// A block's bytes are the GEMM's operands, the unit of its scores, and then its panels.
struct PackedLayout {
  PackedLayout(const Target& target, const Fields& s);

  int64_t score_unit, panels, end;
};

atoms::PanelCounts panel_counts(const Fields& s);
int64_t panel_bytes(const Target& target, int panels);

// Members of Operation.
void check_widths(const Signature& signature);
void derive(const Target& target, const Signature& signature, Extents& extents);
void plan_packing(const Target& target, const Problem& problem, Plan& plan);

// ---- variants.cpp ----

enum Kernel : uint8_t { kProject, kAttend, kFinish, kArrange, kKernelCount };
extern const KernelSpec kKernels[kKernelCount];

Variant make_variant(const Target& target, const Fields& s, Kernel kernel);

}  // namespace attnjit::templates::atom_transformer
