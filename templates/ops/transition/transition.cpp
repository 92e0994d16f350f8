// out = x + mask * (silu(y A^T) * (y B^T)) W^T, where y is the norm of x.
#include "templates/ops/transition/transition.hpp"

namespace attnjit::templates::transition {
namespace {

constexpr TensorSpec kTensors[] = {
    PAIR_TENSORS("...", "hidden", ""), weight("a_weight", "hidden channels"),
    weight("b_weight", "hidden channels"), weight("out_weight", "channels hidden")};
constexpr ScalarSpec kScalars[] = {PAIR_SCALARS};
constexpr KernelSpec kKernels[] = {PAIR_KERNELS, strip_kernel<Args>("apply")};
constexpr int kApply = kOwnKernels;
constexpr Field kHiddenField = {.name = "hidden",
                                .offset = offsetof(Fields, hidden),
                                .kind = Field::kSize,
                                .label = "hidden width",
                                .limit = weights::kMaxRows,
                                .title = "the hidden width",
                                .multiple = kPanel};
constexpr Field kFields[] = {kChannelsField, kHiddenField, kDTypeField, kPrecisionField};

WeightLayout layout_of(const Signature& signature) {
  const auto s = signature.as<Fields>();
  return {s.channels, s.hidden};
}

void derive(const Target& target, const Signature& signature, Extents& extents) {
  const WeightLayout layout = layout_of(signature);
  derive_room(target, layout.panels(), layout.hidden, extents);
}

void plan_packing(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  const WeightLayout layout = layout_of(plan.signature);
  const int64_t rows = layout.channels / layout.passes();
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
  const int panels = layout_of(plan.signature).panels();
  const Layer layer = begin_layer(target, problem, plan, /*square=*/false, panels);
  if (layer.strips() == 0) return;
  add_launch<Args>(plan, make_variant(target, plan.signature, kApply, panels), layer, 0);
}

constexpr auto kPackingTensors = packing_tensors(kTensors, "packed_weights");
constexpr Operation kPacking = {.name = "pack_transition",
                                .tensors = kPackingTensors,
                                .fields = std::span(kFields).first(2),
                                .plan = plan_packing,
                                .derive = derive};

}  // namespace

constexpr Operation kOperation = {.name = "transition",
                                  .tensors = kTensors,
                                  .scalars = kScalars,
                                  .kernels = kKernels,
                                  .fields = kFields,
                                  .plan = plan_call,
                                  .packing = &kPacking,
                                  .derive = derive,
                                  .validate = check_precision,
                                  .kernel_name = name_kernel,
                                  .model_calls = calls_of_model};

}  // namespace attnjit::templates::transition
