// Triangle multiplication. With y the norm of x,
//
//   a = mask * (y A^T) * sigmoid(y Ga^T), and b likewise
//   p[i, j] = sum over k of a[i, k] b[j, k], or of a[k, i] b[k, j] for incoming edges
//   out = x + (norm(p) W^T) * sigmoid(y G^T)
#include "templates/ops/trimul/trimul.hpp"

#include <cmath>

#include "support/error.hpp"

namespace attnjit::templates::trimul {
namespace {

constexpr std::string_view kTensorNames[] = {
    PAIR_TENSORS, "a_weight",        "a_gate_weight", "b_weight", "b_gate_weight", "gate_weight",
    "out_weight", "out_norm_weight", "out_norm_bias", "factors",  "product"};
constexpr std::string_view kScalarNames[] = {PAIR_SCALARS, "incoming", "first_channel"};
constexpr std::string_view kKernelNames[] = {PAIR_KERNELS, "factors", "product", "update"};
enum OwnKernel : uint8_t { kMakeFactors = kOwnKernels, kMultiply, kUpdate };
constexpr Field kFields[] = {kChannelsField, kHiddenField, kDTypeField, kPrecisionField};

// For each kGroup hidden channels, A with Ga and then B with Gb. For each kPanel channels of out, G
// and then W.
struct Panels {
  explicit Panels(const Fields& s)
      : across(s.channels / kPanel),
        group(2 * across),
        factors(group * s.hidden / kGroup),
        step(across + s.hidden / kPanel),
        update(across * step) {}

  int across, group, factors, step, update;
};

Variant variant_of(const Target& target, const Signature& signature, int kernel) {
  const Panels n(signature.as<Fields>());
  return make_variant(target, signature, kernel,
                      kernel == kMakeFactors ? n.factors
                      : kernel == kUpdate    ? n.update
                                             : 0,
                      kernel == kUpdate);
}

class Planner {
 public:
  Planner(const Target& target, const Problem& problem, Plan& plan, const LayerArgs& layer)
      : target_(target), problem_(problem), plan_(plan), layer_(layer) {}

  void pack_weights() {
    Packing packing(problem_, plan_);
    packing.add_norm(weights::kFirstNorm, kNormWeight, fields_.channels);
    packing.add_norm(weights::kSecondNorm, kOutNormWeight, fields_.hidden);
    for (int m = 0; m < 4; ++m) {
      packing.add_matrix(kAWeight + m, weights::kFirstNorm,
                         {m / 2 * n_.group + m % 2, 4 * n_.group, 2 * n_.group, 2});
    }
    packing.add_matrix(kGateWeight, weights::kFirstNorm, {2 * n_.factors, 2 * n_.step, 1, 2});
    packing.add_matrix(kOutWeight, weights::kSecondNorm,
                       {2 * (n_.factors + n_.across), 2 * n_.step, 1, 2});
    packing.finish(target_, n_.factors + n_.update, layer_);
  }

  // The factors of half of the channels at a time take a third less memory in all.
  void whole() {
    const int hidden = fields_.hidden;
    const int64_t plane_bytes = 2 * batch() * layer_.length * padded();
    const int count = 3 * plane_bytes * hidden > problem_.spare_bytes ? hidden / 2 : hidden;
    const View a = reserve(count), b = reserve(count), product = reserve(hidden);
    for (int first = 0; first < hidden; first += count) {
      Args& args = make_factors(a, b, kWorkspace, first, count);
      plan_.bind(args.product, moved(product, first * plane_bytes));
      plan_.add(variant_of(target_, plan_.signature, kMultiply));
    }
    update(product, kWorkspace);
  }

  void up_to_product() {
    const int count = extent_of(problem_, kFactors, 3);
    const double first = problem_.scalars[kFirstChannel];
    require_shape(problem_, kFactors, {2, count, batch(), layer_.length, padded()});
    if (count == 0 || count % kGroup != 0 || std::fmod(first, kGroup) != 0 || first < 0 ||
        first + count > fields_.hidden) {
      fail(ErrorCode::kInvalidArgument,
           "factors has {} channels from number {} on, but both must be multiples of {}, within {}",
           count, first, kGroup, fields_.hidden);
    }
    const View a = given(kFactors), b = moved(a, 2 * problem_.tensors[kFactors].strides[0]);
    make_factors(a, b, kFactors, static_cast<int>(first), count);
    plan_.outputs |= 1U << kFactors;
  }

  void after_product() {
    require_shape(problem_, kProduct, {fields_.hidden, batch(), layer_.length, padded()});
    update(given(kProduct), kProduct);
  }

 private:
  int64_t batch() const { return int64_t{layer_.outers} * layer_.inners; }
  int64_t padded() const { return int64_t{layer_.row_strips} * kStrip; }

  View reserve(int channels) {
    return reserve_planar(plan_, layer_, layer_.length, padded(), channels, 2);
  }

  View given(int role) const {
    const Tensor& t = problem_.tensors[role];
    if (t.dtype != DType::kF16) {
      fail(ErrorCode::kInvalidArgument, "the dtype of {} is {}, but must be fp16",
           kTensorNames[role], name_of(t.dtype));
    }
    require_aligned(problem_, role);
    const int64_t* strides = &t.strides[t.rank - 4];
    return {t.data, strides[1] * layer_.inners, strides[1], strides[2], 0, 1, strides[0]};
  }

  Args& launch(int kernel, int first_panel) {
    const Variant variant = variant_of(target_, plan_.signature, kernel);
    Args& args = add_launch<Args>(plan_, variant, layer_, first_panel);
    // A sum of `length` products of two factors stays below the largest float16.
    args.shrink = static_cast<float>(std::sqrt(3.9 / args.length));
    return args;
  }

  // `source` is the tensor that the views lie in, or kWorkspace.
  Args& make_factors(const View& a, const View& b, int source, int first, int count) {
    Args& args = launch(kMakeFactors, first / kGroup * n_.group);
    if (flag_of(problem_, kIncoming)) transpose(args);
    args.groups = count / kGroup;
    args.panel_count = args.groups * n_.group;
    plan_.bind(args.a, a, source);
    plan_.bind(args.b, b, source);
    return args;
  }

  void update(const View& product, int source) {
    plan_.bind(launch(kUpdate, n_.factors).product, product, source);
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  LayerArgs layer_;
  Fields fields_ = plan_.signature.as<Fields>();
  Panels n_{fields_};
};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  const Fields s = sign(problem, plan, {.hidden = extent_of(problem, kAWeight, 1)});
  for (int role = kAWeight; role < kGateWeight; ++role)
    require_shape(problem, role, {s.hidden, s.channels});
  require_shape(problem, kGateWeight, {s.channels, s.channels});
  require_shape(problem, kOutWeight, {s.channels, s.hidden});
  if (!t[kFactors]) extent_of(problem, kOut, 0);
  if (t[kFactors] && (t[kOut] || t[kProduct]))
    fail(ErrorCode::kInvalidArgument, "a call that writes factors takes no product and no out");
  const LayerArgs layer = lay_out(target, problem, plan, /*square=*/true);
  if (layer.strips() == 0) return;
  Planner planner(target, problem, plan, layer);
  planner.pack_weights();
  if (t[kFactors]) return planner.up_to_product();
  if (t[kProduct]) return planner.after_product();
  planner.whole();
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  std::vector<Variant> all;
  for (const int kernel : std::array<int, 5>{kMakeFactors, kUpdate, kMultiply, kMeasure, kPack})
    all.push_back(variant_of(target, signature, kernel));
  return all;
}

Resources resources(const Variant& variant) {
  if (variant.kernel != kMultiply) return resources_of(variant);
  const kernels::Arch& arch = variant.target->family.arch;
  return {kProductTile / arch.mma_m * arch.wave_size,
          kProductTile / kPanel * kernels::panel_shape(arch).term_bytes(), 2};
}

double blocks(const Variant& variant, Parameter parameter) {
  if (variant.kernel != kMultiply) return block_count(variant, parameter);
  const Args& args = parameter.as<Args>();
  const double tiles = kernels::ceil_div(args.length, kProductTile);
  return tiles * tiles * args.groups * kGroup * args.inners * args.outers;
}

void check_widths(const Signature& signature) {
  check_fields(signature);
  check_width("the hidden width", signature.as<Fields>().hidden);
}

}  // namespace

constexpr Operation kOperation = as_layer<Args>({
    .name = "trimul",
    .tensors = kTensorNames,
    .scalars = kScalarNames,
    .kernels = kKernelNames,
    .fields = kFields,
    .plan = plan_call,
    .variants = all_variants,
    .resources = resources,
    .blocks = blocks,
    .validate = check_widths,
});

}  // namespace attnjit::templates::trimul
