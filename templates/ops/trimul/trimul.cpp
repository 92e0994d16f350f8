// Triangle multiplication. With y the norm of x,
//
//   a = mask * (y A^T) * sigmoid(y Ga^T), and b likewise
//   p[i, j] = sum over k of a[i, k] b[j, k], or of a[k, i] b[k, j] for incoming edges
//   out = x + (norm(p) W^T) * sigmoid(y G^T)
#include "templates/ops/trimul/trimul.hpp"

#include <cmath>

#include "support/error.hpp"
#include "templates/gemm/gemm.hpp"

namespace attnjit::templates::trimul {
namespace {

// Planes of fp16 for a caller who computes the product between two calls.
constexpr int kPlanes = TensorSpec::kOptional | TensorSpec::kAligned;
constexpr TensorSpec kTensors[] = {
    PAIR_TENSORS("... tokens tokens", "hidden", "factors"),
    weight("a_weight", "hidden channels"),
    weight("a_gate_weight", "hidden channels"),
    weight("b_weight", "hidden channels"),
    weight("b_gate_weight", "hidden channels"),
    weight("gate_weight", "channels channels"),
    weight("out_weight", "channels hidden"),
    optional_weight("out_norm_weight", "hidden"),
    optional_weight("out_norm_bias", "hidden"),
    {"factors", "2 factor_channels batch tokens padded", kPlanes | TensorSpec::kOutput, "fp16"},
    {"product", "hidden batch tokens padded", kPlanes, "fp16", "factors"},
    offset("a_offset", "hidden"),
    offset("a_gate_offset", "hidden"),
    offset("b_offset", "hidden"),
    offset("b_gate_offset", "hidden"),
    offset("gate_offset", "channels"),
    offset("out_offset", "channels")};
constexpr ScalarSpec kScalars[] = {
    PAIR_SCALARS, {"incoming", ScalarSpec::kFlag}, {"first_channel", ScalarSpec::kCount}};
enum OwnKernel : uint8_t { kMakeFactors = kOwnKernels, kUpdate };
constexpr Field kFields[] = {
    kChannelsField,
    width_field("hidden", offsetof(Fields, hidden), "hidden width", "the hidden width"),
    kDTypeField, kPrecisionField, kOffsetsField};

WeightLayout layout_of(const Signature& signature) {
  const auto s = signature.as<Fields>();
  return {s.channels, s.hidden};
}

Variant variant_of(const Target& target, const Signature& signature, int kernel) {
  const WeightLayout layout = layout_of(signature);
  return make_variant(target, signature, kernel,
                      kernel == kMakeFactors ? layout.factor_panels()
                      : kernel == kUpdate    ? layout.update_panels()
                                             : 0,
                      kernel == kUpdate);
}

void derive(const Target& target, const Signature& signature, Extents& extents) {
  const WeightLayout layout = layout_of(signature);
  if (has_fused_widths(signature)) derive_room(target, layout.panels(), layout.hidden, extents);
  extents.set("batch", extents.batch());
  extents.set("padded",
              kernels::ceil_div<int64_t>(extents.find("tokens").value_or(0), kStrip) * kStrip);
  if (!extents.find("factor_channels")) extents.set("factor_channels", layout.hidden);
}

void plan_packing(const Target& target, const Problem& problem, Plan& plan) {
  const WeightLayout layout = layout_of(plan.signature);
  Packing packing(problem, plan);
  packing.add_norm(weights::kFirstNorm, kNormWeight);
  packing.add_norm(weights::kSecondNorm, kOutNormWeight);
  for (int m = kMatrixA; m <= kMatrixOut; ++m) {
    const weights::Input input = m == kMatrixOut ? weights::kSecondNorm : weights::kFirstNorm;
    packing.add_matrix(problem.tensors[kAWeight + m], input, layout.route(m));
  }
  packing.finish(target, kOperation, layout.panels());
}

class Planner {
 public:
  Planner(const Target& target, const Problem& problem, Plan& plan, const Layer& layer)
      : target_(target), problem_(problem), plan_(plan), layer_(layer) {}

  // The factors of half of the channels at a time take a third less memory in all.
  void whole() {
    const int hidden = layout_.hidden;
    const int64_t plane_bytes = 2 * batch() * layer_.length * padded();
    const int count = 3 * plane_bytes * hidden > problem_.spare_bytes ? hidden / 2 : hidden;
    // A BLAS is fastest on whole lines of the product. The rows that b has for that are never
    // written, and give columns that are never read.
    const int b_rows = problem_.host_products ? static_cast<int>(padded()) : layer_.length;
    const View a = reserve(count, layer_.length), b = reserve(count, b_rows),
               product = reserve(hidden, layer_.length);
    for (int first = 0; first < hidden; first += count) {
      make_factors(a, b, kWorkspace, first, count);
      const Tensor part = matrices(moved(product, first * plane_bytes), count);
      if (problem_.host_products) {
        plan_.add_product(matrices(a, count), matrices(b, count), part);
      } else {
        gemm::Planner(target_, problem_, plan_)
            .multiply({matrices(a, count)}, {matrices(b, count)}, part, {.one_tile = true});
      }
    }
    update(product, kWorkspace);
  }

  void up_to_product() {
    const Tensor& factors = problem_.tensors[kFactors];
    const int64_t count = factors.shape[1];
    const auto first = static_cast<int>(problem_.scalars[kFirstChannel]);
    if (count == 0 || count % kGroup != 0 || first % kGroup != 0 ||
        count > layout_.hidden - first) {
      fail(ErrorCode::kInvalidArgument,
           "factors has {} channels from number {} on, but both must be multiples of {}, within {}",
           count, first, kGroup, layout_.hidden);
    }
    make_factors(view_of(selected(factors, 0, 0)), view_of(selected(factors, 0, 1)), kFactors,
                 first, static_cast<int>(count));
  }

  void after_product() { update(view_of(problem_.tensors[kProduct]), kProduct); }

 private:
  int64_t batch() const { return int64_t{layer_.outers} * layer_.inners; }
  int64_t padded() const { return int64_t{layer_.row_strips()} * kStrip; }

  View reserve(int channels, int rows) {
    return reserve_planar(plan_, layer_, rows, padded(), channels, 2);
  }

  // From the caller's planes to the kernels', and from those of the workspace to a product's.
  View view_of(const Tensor& planes) const {
    const auto& strides = planes.strides;
    return {planes.data, strides[1] * layer_.inners, strides[1], strides[2], 0, 1, strides[0]};
  }
  Tensor matrices(const View& planes, int channels) const {
    const int64_t shape[] = {channels * batch(), planes.inner / padded(), padded()};
    return dense_tensor(planes.data, DType::kF16, shape);
  }

  Args& launch(int kernel, int first_panel) {
    const Variant variant = variant_of(target_, plan_.signature, kernel);
    Args& args = add_launch<Args>(plan_, variant, layer_, first_panel);
    // A sum of `length` products of two factors stays below the largest float16.
    args.shrink = static_cast<float>(std::sqrt(3.9 / args.length));
    return args;
  }

  // `source` is the tensor that the views lie in, or kWorkspace.
  void make_factors(const View& a, const View& b, int source, int first, int count) {
    Args& args = launch(kMakeFactors, first / kGroup * layout_.group_panels());
    if (problem_.scalars[kIncoming] != 0) transpose(args);
    args.groups = count / kGroup;
    args.panel_count = args.groups * layout_.group_panels();
    plan_.bind(args.a, a, source);
    plan_.bind(args.b, b, source);
  }

  void update(const View& product, int source) {
    plan_.bind(launch(kUpdate, layout_.factor_panels()).product, product, source);
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  Layer layer_;
  WeightLayout layout_ = layout_of(plan_.signature);
};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  settle_fields(problem, plan);
  if (is_empty(problem.tensors[kX])) return;
  if (!is_fused(plan.signature)) return plan_composed(target, problem, plan);
  const Layer layer =
      begin_layer(target, problem, plan, /*square=*/true, layout_of(plan.signature).panels());
  Planner planner(target, problem, plan, layer);
  if (problem.tensors[kFactors]) return planner.up_to_product();
  if (problem.tensors[kProduct]) return planner.after_product();
  planner.whole();
}

constexpr KernelSpec kKernels[] = {PAIR_KERNELS, strip_kernel<Args>("factors"),
                                   strip_kernel<Args>("update")};

constexpr auto kPackingTensors = packing_tensors(kTensors, "packed_weights");
constexpr Operation kPacking = {.name = "pack_trimul",
                                .tensors = kPackingTensors,
                                .fields = std::span(kFields).first(2),
                                .plan = plan_packing,
                                .derive = derive,
                                .validate = check_packing};

}  // namespace

constexpr Operation kOperation = {.name = "trimul",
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

}  // namespace attnjit::templates::trimul
