// out = x + mask * (silu(y A^T) * (y B^T)) W^T, where y is the norm of x. With `relu`, the
// hidden values are relu(y A^T). With `rms`, the norm does not subtract the mean.
#include "templates/ops/transition/transition.hpp"

#include "support/error.hpp"

namespace attnjit::templates::transition {
namespace {

constexpr TensorSpec kTensors[] = {PAIR_TENSORS("...", "hidden", ""),
                                   weight("a_weight", "hidden channels"),
                                   optional_weight("b_weight", "hidden channels"),
                                   weight("out_weight", "channels hidden"),
                                   offset("a_offset", "hidden"),
                                   offset("out_offset", "channels")};
constexpr ScalarSpec kScalars[] = {
    PAIR_SCALARS, {"relu", ScalarSpec::kFlag}, {"rms", ScalarSpec::kFlag}};
constexpr KernelSpec kKernels[] = {PAIR_KERNELS, strip_kernel<Args>("apply")};
constexpr int kApply = kOwnKernels;
constexpr Field kFields[] = {kChannelsField,
                             width_field("hidden", offsetof(Fields, hidden), "hidden width",
                                         "the hidden width", weights::kMaxRows),
                             kDTypeField,
                             kPrecisionField,
                             kOffsetsField,
                             optional_switch("relu", offsetof(Fields, relu)),
                             optional_switch("rms", offsetof(Fields, rms))};

WeightLayout layout_of(const Signature& signature) {
  const auto s = signature.as<Fields>();
  return {s.channels, s.hidden};
}

void derive(const Target& target, const Signature& signature, Extents& extents) {
  if (!has_fused_widths(signature)) return;
  const WeightLayout layout = layout_of(signature);
  derive_room(target, layout.panels(), layout.hidden, extents);
}

void plan_packing(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  const WeightLayout layout = layout_of(plan.signature);
  const int64_t rows = layout.channels / layout.passes();
  required_tensor(problem, kBWeight, "pack_transition");
  Packing packing(problem, plan);
  packing.add_norm(weights::kFirstNorm, kNormWeight);
  for (int pass = 0; pass < layout.passes(); ++pass) {
    packing.add_matrix(t[kAWeight], weights::kFirstNorm, layout.route(pass, kMatrixA));
    packing.add_matrix(t[kBWeight], weights::kFirstNorm, layout.route(pass, kMatrixB));
    packing.add_matrix(narrowed(t[kOutWeight], 0, pass * rows, rows), weights::kNoNorm,
                       layout.route(pass, kMatrixOut));
  }
  packing.finish(target, kOperation, layout.panels());
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  if (problem.scalars[kRelu] != 0 && problem.tensors[kBWeight])
    fail(ErrorCode::kInvalidArgument, "relu is 1, so b_weight must be left out");
  if (problem.scalars[kRelu] == 0 && !problem.tensors[kPackedWeights])
    required_tensor(problem, kBWeight, "transition");
  settle_fields(problem, plan);
  if (is_empty(problem.tensors[kX])) return;
  if (!is_fused(plan.signature)) return plan_composed(target, problem, plan);
  const int panels = layout_of(plan.signature).panels();
  const Layer layer = begin_layer(target, problem, plan, /*square=*/false, panels);
  add_launch<Args>(plan, make_variant(target, plan.signature, kApply, panels), layer, 0);
}

std::vector<Variant> packing_variants(const Target& target, const Signature& signature) {
  return planned_variants(target, signature, example_call(target, signature, {}, {"b_weight"}));
}

constexpr auto kPackingTensors = packing_tensors(kTensors, "packed_weights");
constexpr Operation kPacking = {.name = "pack_transition",
                                .tensors = kPackingTensors,
                                .fields = std::span(kFields).first(2),
                                .plan = plan_packing,
                                .derive = derive,
                                .validate = check_packing,
                                .variants = packing_variants};

}  // namespace

constexpr Operation kOperation = {.name = "transition",
                                  .tensors = kTensors,
                                  .scalars = kScalars,
                                  .kernels = kKernels,
                                  .fields = kFields,
                                  .plan = plan_call,
                                  .packing = &kPacking,
                                  .derive = derive,
                                  .variants = layer_variants,
                                  .kernel_name = name_kernel,
                                  .model_calls = calls_of_model};

}  // namespace attnjit::templates::transition
