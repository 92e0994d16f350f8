// out = x + mask * (silu(y A^T) * (y B^T)) W^T, where y is the norm of x.
#include "templates/ops/transition/transition.hpp"
#include "support/error.hpp"

namespace attnjit::templates::transition {
namespace {

constexpr std::string_view kTensorNames[] = {PAIR_TENSORS, "a_weight", "b_weight", "out_weight"};
constexpr std::string_view kScalarNames[] = {PAIR_SCALARS};
constexpr std::string_view kKernelNames[] = {PAIR_KERNELS, "apply"};
constexpr int kApply = kOwnKernels;
constexpr Field kFields[] = {kChannelsField, kHiddenField, kDTypeField, kPrecisionField};

// For each pass and each kPanel hidden channels: twice the halves of A and B together, then W.
struct Panels {
  explicit Panels(const Fields& s)
      : passes(kernels::ceil_div(s.channels, kPassChannels)),
        across(s.channels / kPanel),
        step(2 * across + across / passes),
        pass(step * s.hidden / kPanel) {}

  int passes, across, step, pass;
};

Variant main_variant(const Target& target, const Signature& signature) {
  const Panels panels(signature.as<Fields>());
  return make_variant(target, signature, kApply, panels.passes * panels.pass);
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const Fields s = sign(problem, plan, {.hidden = extent_of(problem, kAWeight, 1)});
  for (const int role : {kAWeight, kBWeight}) require_shape(problem, role, {s.hidden, s.channels});
  require_shape(problem, kOutWeight, {s.channels, s.hidden});
  extent_of(problem, kOut, 0);
  LayerArgs layer = lay_out(target, problem, plan, /*square=*/false);
  if (layer.strips() == 0) return;

  const Panels n(s);
  Packing packing(problem, plan);
  packing.add_norm(weights::kFirstNorm, kNormWeight, s.channels);
  for (int pass = 0; pass < n.passes; ++pass) {
    const int first = 2 * pass * n.pass, rows = s.channels / n.passes;
    packing.add_matrix(kAWeight, weights::kFirstNorm, {first, 2 * n.step, 2 * n.across, 2});
    packing.add_matrix(kBWeight, weights::kFirstNorm, {first + 1, 2 * n.step, 2 * n.across, 2});
    packing.add_matrix(kOutWeight, weights::kNoNorm, {first + 4 * n.across, 2, 1, 2 * n.step},
                       pass * rows, rows);
  }
  packing.finish(target, n.passes * n.pass, layer);
  add_launch<Args>(plan, main_variant(target, plan.signature), layer, 0);
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  return {main_variant(target, signature), make_variant(target, signature, kMeasure),
          make_variant(target, signature, kPack)};
}

void check_widths(const Signature& signature) {
  check_fields(signature);
  const int hidden = signature.as<Fields>().hidden;
  if (hidden % kPanel == 0 && hidden <= weights::kMaxRows) return;
  fail(ErrorCode::kUnsupported, "the hidden width is {}, but must be a multiple of {} up to {}",
       hidden, kPanel, weights::kMaxRows);
}

}  // namespace

constexpr Operation kOperation = as_layer<Args>({
    .name = "transition",
    .tensors = kTensorNames,
    .scalars = kScalarNames,
    .kernels = kKernelNames,
    .fields = kFields,
    .plan = plan_call,
    .variants = all_variants,
    .resources = resources_of,
    .blocks = block_count,
    .validate = check_widths,
});

}  // namespace attnjit::templates::transition
