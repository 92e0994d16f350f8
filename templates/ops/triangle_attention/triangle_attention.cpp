// The triangle attention layer: a kernel of its own on each side of a float16 call of attention.
#include "templates/ops/triangle_attention/triangle_attention.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::triangle_attention {
namespace {

constexpr std::string_view kProjection = "heads*head_dim channels";
constexpr TensorSpec kTensors[] = {PAIR_TENSORS("... tokens tokens", "heads head_dim", ""),
                                   weight("q_weight", kProjection),
                                   weight("k_weight", kProjection),
                                   weight("v_weight", kProjection),
                                   weight("bias_weight", "heads channels"),
                                   weight("gate_weight", kProjection),
                                   weight("out_weight", "channels heads*head_dim"),
                                   offset("gate_offset", "heads*head_dim"),
                                   offset("out_offset", "channels")};
constexpr ScalarSpec kScalars[] = {PAIR_SCALARS,
                                   {"ending", ScalarSpec::kFlag},
                                   {"transpose_bias", ScalarSpec::kFlag},
                                   {"inf", ScalarSpec::kReal, 1e9, 0, 1e30}};
constexpr KernelSpec kKernels[] = {PAIR_KERNELS, strip_kernel<Args>("project"),
                                   strip_kernel<Args>("update")};
enum OwnKernel : uint8_t { kProject = kOwnKernels, kUpdate };
constexpr Field kFields[] = {
    kChannelsField,
    {"heads", offsetof(Fields, heads), Field::kSize, "heads", kWidest / 8, "the number of heads"},
    {"head_dim", offsetof(Fields, head_dim), Field::kSize, "head dim", attention::kMaxHeadDim,
     "the head dim"},
    {"tokens", offsetof(Fields, tokens), Field::kLength, "length", attention::kMaxLength,
     "the length"},
    kDTypeField,
    kPrecisionField,
    kOffsetsField};

WeightLayout layout_of(const Signature& signature) {
  const auto s = signature.as<Fields>();
  return {s.channels, s.width()};
}

Variant variant_of(const Target& target, const Signature& signature, int kernel) {
  const WeightLayout layout = layout_of(signature);
  return make_variant(target, signature, kernel,
                      kernel == kProject  ? layout.project_panels()
                      : kernel == kUpdate ? layout.update_panels()
                                          : 0);
}

void derive(const Target& target, const Signature& signature, Extents& extents) {
  if (!has_fused_widths(signature)) return;
  const WeightLayout layout = layout_of(signature);
  derive_room(target, layout.panels(), layout.width, extents);
}

void plan_packing(const Target& target, const Problem& problem, Plan& plan) {
  const WeightLayout layout = layout_of(plan.signature);
  Packing packing(problem, plan);
  packing.add_norm(weights::kFirstNorm, kNormWeight);
  for (int m = kMatrixQ; m <= kMatrixOut; ++m) {
    const weights::Input input = m == kMatrixOut ? weights::kNoNorm : weights::kFirstNorm;
    packing.add_matrix(problem.tensors[kQWeight + m], input, layout.route(m));
  }
  packing.finish(target, kOperation, layout.panels());
}

// Adds attention's launches on what `args` writes.
void add_attention(const Target& target, Plan& plan, const Args& args, const View& bias) {
  const auto s = plan.signature.as<Fields>();
  const int64_t batch = int64_t{args.outers} * args.inners, n = args.length;
  Problem problem{.operation = &attention::kOperation};
  for (int i = 0; i < 3; ++i) {
    const View& view = args.qkv[i];
    problem.tensors[attention::kQ + i] = {view.data,
                                          DType::kF16,
                                          5,
                                          {batch, args.kept_rows, s.heads, n, s.head_dim},
                                          {view.inner, view.row, s.head_dim, view.position, 1}};
  }
  problem.tensors[attention::kOut] = problem.tensors[attention::kQ];
  problem.tensors[attention::kBias] = {bias.data,
                                       DType::kF16,
                                       5,
                                       {batch, 1, s.heads, n, n},
                                       {bias.inner, 0, bias.column, bias.row, bias.position}};
  const View& mask = args.key_mask;
  problem.tensors[attention::kMask] = {
      mask.data, DType::kF32, 5, {batch, args.kept_rows, 1, 1, n}, {mask.inner, mask.row, 0, 0, 1}};
  const Plan::Scratch scratch(plan);
  plan.call(target, problem);
}

void plan_rows(const Target& target, const Problem& problem, Plan& plan, const Layer& layer) {
  const auto s = plan.signature.as<Fields>();

  // Half of the rows at a time take half of the memory. Both halves are of the class of many rows.
  const double whole_bytes = 6.0 * layer.outers * layer.inners * s.tokens * s.tokens * s.width();
  const bool halves = whole_bytes > static_cast<double>(problem.spare_bytes) && s.tokens >= 32;
  const int rows = halves ? kernels::ceil_div(s.tokens, 2) : s.tokens;
  View qkv[3];
  for (View& view : qkv) {
    view = reserve_planar(plan, layer, rows, int64_t{s.tokens} * s.width(), 1, 2);
    view.position = s.width();
    view.column = 1;
  }
  const int padded = layer.row_strips() * kStrip;
  const View bias = reserve_planar(plan, layer, s.tokens, padded, s.heads, 2);
  const View key_mask = reserve_planar(plan, layer, s.tokens, padded, 1, 4);
  View read_bias = bias;
  if (problem.scalars[kTransposeBias] != 0) std::swap(read_bias.row, read_bias.position);

  const int first_of_update = layout_of(plan.signature).project_panels();
  for (int first = 0; first < s.tokens; first += rows) {
    Layer part = layer;
    part.rows -= first;
    const auto from_first_row = [&](const View& view, DType dtype) {
      return moved(view, view.row * first * size_of(dtype));
    };
    part.x = from_first_row(layer.x, s.dtype);
    part.out = from_first_row(layer.out, s.dtype);
    part.mask = from_first_row(layer.mask, problem.tensors[kMask].dtype);
    Args& before = add_launch<Args>(plan, variant_of(target, plan.signature, kProject), part, 0);
    for (int i = 0; i < 3; ++i) plan.bind(before.qkv[i], qkv[i]);
    plan.bind(before.bias, from_first_row(bias, DType::kF16));
    plan.bind(before.key_mask, from_first_row(key_mask, DType::kF32));
    before.head_count = s.heads;
    before.kept_rows = part.rows = std::min(part.rows, rows);
    before.inf = static_cast<float>(problem.scalars[kInf]);

    add_attention(target, plan, before, read_bias);

    const Variant update = variant_of(target, plan.signature, kUpdate);
    plan.bind(add_launch<Args>(plan, update, part, first_of_update).qkv[0], qkv[0]);
  }
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  settle_fields(problem, plan);
  if (is_empty(problem.tensors[kX])) return;
  if (!is_fused(plan.signature)) return plan_composed(target, problem, plan);
  Layer layer =
      begin_layer(target, problem, plan, /*square=*/true, layout_of(plan.signature).panels());
  if (problem.scalars[kEnding] != 0) transpose(layer);
  plan_rows(target, problem, plan, layer);
}

// Other lengths, and parts of this one, may have rows of either class.
std::vector<Variant> composed_variants(const Target& target, const Signature& signature) {
  std::vector<Variant> all = layer_variants(target, signature);
  auto s = signature.as<Fields>();
  for (const int rows : {attention::kManyRows - 1, attention::kManyRows}) {
    s.tokens = rows;
    std::ranges::transform(layer_variants(target, Signature::of(kOperation, s)),
                           std::back_inserter(all), generic_of);
  }
  return all;
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  if (!is_fused(signature)) return composed_variants(target, signature);
  std::vector<Variant> all;
  for (const int kernel : std::array<int, 4>{kProject, kUpdate, kMeasure, kPack})
    all.push_back(variant_of(target, signature, kernel));
  const auto s = signature.as<Fields>();
  attention::Fields core{
      .heads = s.heads, .head_dim = s.head_dim, .dtype = DType::kF16, .bias = DType::kF16};
  // The length decides the class of the rows. The other class's generic kernels serve other
  // lengths.
  const bool is_long = s.tokens == 0 || s.tokens >= attention::kManyRows;
  for (const bool many_rows : {is_long, !is_long}) {
    core.queries = core.keys = many_rows == is_long ? s.tokens : 0;
    std::ranges::copy(attention::variants_of(target, core, many_rows), std::back_inserter(all));
  }
  return all;
}

void check_heads(const Signature& signature) {
  const auto s = signature.as<Fields>();
  if (s.width() % kWidthStep != 0 || s.width() > kWidest) {
    fail(ErrorCode::kUnsupported, "heads x head dim is {}, but must be a multiple of {}, up to {}",
         s.width(), kWidthStep, kWidest);
  }
  if (s.head_dim < 8)
    fail(ErrorCode::kUnsupported, "the head dim is {}, but must be 8 or more", s.head_dim);
}

void check_packed_heads(const Signature& signature) {
  check_heads(signature);
  check_packing(signature);
}

constexpr auto kPackingTensors = packing_tensors(kTensors, "packed_weights");
constexpr Operation kPacking = {.name = "pack_triangle_attention",
                                .tensors = kPackingTensors,
                                .fields = std::span(kFields).first(3),
                                .plan = plan_packing,
                                .derive = derive,
                                .validate = check_packed_heads};

}  // namespace

constexpr Operation kOperation = {.name = "triangle_attention",
                                  .tensors = kTensors,
                                  .scalars = kScalars,
                                  .kernels = kKernels,
                                  .fields = kFields,
                                  .plan = plan_call,
                                  .packing = &kPacking,
                                  .derive = derive,
                                  .validate = check_heads,
                                  .variants = all_variants,
                                  .kernel_name = name_kernel,
                                  .model_calls = calls_of_model};

}  // namespace attnjit::templates::triangle_attention
