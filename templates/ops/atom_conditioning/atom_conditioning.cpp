// The scales, shifts and gates of an atom transformer's blocks, which no step of a rollout changes.
#include "templates/ops/atom_transformer/atom_transformer.hpp"

namespace attnjit::templates::atom_conditioning {
namespace {

using namespace atom_transformer;
using namespace diffusion;
using enum TensorSpec::Trait;

// The roles are the atom transformer's, and so is the packing.
constexpr TensorSpec kTensors[] = {
    {""},
    {"out", "... batch atoms columns", kDense | kOutput, "fp32"},
    {"conditioning", "batch 1 atoms conditioning_channels", kDense, "fp32"},
    DIFFUSION_WEIGHTS,
    DIFFUSION_ADALN("key", kOptional)};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  if (is_empty(t[kOut])) return;
  const auto s = plan.signature.as<Fields>();
  Problem of_transformer = problem;
  of_transformer.operation = &atom_transformer::kOperation;
  const Tensor packed = packed_blocks(target, of_transformer, plan),
               rows = as_rows(t[kConditioning]);
  const Tensor out = reinterpreted(t[kOut], 0, DType::kF32,
                                   {packed.shape[0], rows.shape[0], modulation_columns(s)});
  gemm::Planner planner(target, problem, plan);
  Modulator(planner, s, rows, problem.scalars[kEps]).modulate({s, packed}, out, /*one_tile=*/true);
}

}  // namespace

extern constexpr Operation kOperation = {.name = "atom_conditioning",
                                         .tensors = kTensors,
                                         .scalars = kScalars,
                                         .fields = kFieldsOfWeights,
                                         .plan = plan_call,
                                         .derive = derive,
                                         .validate = check_widths,
                                         .variants = all_variants};

}  // namespace attnjit::templates::atom_conditioning
