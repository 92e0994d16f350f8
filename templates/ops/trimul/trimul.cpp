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

// A planar tensor, and the tensor of the call or the workspace that it lies in.
struct Planes {
  View view;
  int source;

  Planes from_channel(int channel) const {
    Planes later = *this;
    const auto address = reinterpret_cast<uintptr_t>(view.data) + 2 * view.column * channel;
    later.view.data = reinterpret_cast<void*>(address);
    return later;
  }
  void bind(Plan& plan, View& to) const {
    to = view;
    plan.arguments.note(to.data, source);
  }
};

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
    const int count = 3 * plane_bytes() * hidden > problem_.spare_bytes ? hidden / 2 : hidden;
    const Planes a = reserve(count), b = reserve(count), product = reserve(hidden);
    for (int first = 0; first < hidden; first += count) {
      product.from_channel(first).bind(plan_, make_factors(a, b, first, count).product);
      plan_.add(variant_of(target_, plan_.signature, kMultiply));
    }
    update(product);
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
    const Planes a = given(kFactors);
    Planes b = a;
    b.view.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(a.view.data) +
                                          2 * problem_.tensors[kFactors].strides[0]);
    make_factors(a, b, static_cast<int>(first), count);
    plan_.outputs |= 1U << kFactors;
  }

  void after_product() {
    require_shape(problem_, kProduct, {fields_.hidden, batch(), layer_.length, padded()});
    update(given(kProduct));
  }

 private:
  int64_t batch() const { return int64_t{layer_.outers} * layer_.inners; }
  int64_t padded() const { return int64_t{layer_.heads} * kStrip; }
  int64_t plane_bytes() const { return 2 * batch() * layer_.length * padded(); }

  Planes reserve(int channels) {
    const int64_t matrix = layer_.length * padded();
    return {{reinterpret_cast<void*>(plan_.take(channels * plane_bytes())), matrix * layer_.inners,
             matrix, padded(), 0, 1, matrix * batch()},
            kWorkspace};
  }

  Planes given(int role) const {
    const Tensor& t = problem_.tensors[role];
    if (t.dtype != DType::kF16) {
      fail(ErrorCode::kInvalidArgument, "the dtype of {} is {}, but must be fp16",
           kTensorNames[role], name_of(t.dtype));
    }
    require_aligned(problem_, role);
    const int64_t* strides = &t.strides[t.rank - 4];
    return {{t.data, strides[1] * layer_.inners, strides[1], strides[2], 0, 1, strides[0]}, role};
  }

  Args& start(const LayerArgs& layer, int first, int count) {
    Args& args = start_layer<Args>(target_, plan_, layer, first, count);
    // A sum of `length` products of two factors stays below the largest float16.
    args.shrink = static_cast<float>(std::sqrt(3.9 / layer.length));
    return args;
  }

  Args& make_factors(const Planes& a, const Planes& b, int first, int count) {
    LayerArgs layer = layer_;
    if (flag_of(problem_, kIncoming)) transpose(layer);
    Args& args = start(layer, first / kGroup * n_.group, count / kGroup * n_.group);
    args.groups = count / kGroup;
    a.bind(plan_, args.a);
    b.bind(plan_, args.b);
    plan_.add(variant_of(target_, plan_.signature, kMakeFactors));
    return args;
  }

  void update(const Planes& product) {
    product.bind(plan_, start(layer_, n_.factors, n_.update).product);
    plan_.add(variant_of(target_, plan_.signature, kUpdate));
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
  const kernels::Arch& arch = variant.target->layer.arch;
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
