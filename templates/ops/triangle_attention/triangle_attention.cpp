// The triangle attention layer: a kernel of its own on each side of a float16 call of attention.
#include "templates/ops/triangle_attention/triangle_attention.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::triangle_attention {
namespace {

constexpr std::string_view kTensorNames[] = {PAIR_TENSORS,  "q_weight",    "k_weight",  "v_weight",
                                             "bias_weight", "gate_weight", "out_weight"};
constexpr std::string_view kScalarNames[] = {PAIR_SCALARS, "ending", "transpose_bias", "inf"};
constexpr std::string_view kKernelNames[] = {PAIR_KERNELS, "project", "update"};
enum OwnKernel : uint8_t { kProject = kOwnKernels, kUpdate };
constexpr Field kFields[] = {
    kChannelsField,
    {"heads", offsetof(Fields, heads), Field::kSize, "heads", kMaxBiasHeads, "the number of heads"},
    {"head_dim", offsetof(Fields, head_dim), Field::kSize, "head dim", attention::kMaxHeadDim,
     "the head dim"},
    {"tokens", offsetof(Fields, tokens), Field::kLength, "length", attention::kMaxLength,
     "the length"},
    kDTypeField,
    kPrecisionField};

// The matrices one after another. That of the bias is padded to kPanel rows.
struct Panels {
  explicit Panels(const Fields& s)
      : across(s.channels / kPanel),
        matrix(across * s.width() / kPanel),
        project(3 * matrix + across),
        update(2 * matrix) {}

  int across, matrix, project, update;
};

Variant variant_of(const Target& target, const Signature& signature, int kernel) {
  const Panels n(signature.as<Fields>());
  return make_variant(target, signature, kernel,
                      kernel == kProject  ? n.project
                      : kernel == kUpdate ? n.update
                                          : 0);
}

void pack_weights(const Target& target, const Problem& problem, Plan& plan, LayerArgs& layer) {
  const auto s = plan.signature.as<Fields>();
  const Panels n(s);
  Packing packing(problem, plan);
  packing.add_norm(weights::kFirstNorm, kNormWeight, s.channels);
  for (int m = kMatrixQ; m <= kMatrixGate; ++m) {
    const int first = m == kMatrixGate ? n.project : m * n.matrix;
    packing.add_matrix(kQWeight + m, weights::kFirstNorm, {2 * first, 2 * n.across, 1, 2});
  }
  packing.add_matrix(kOutWeight, weights::kNoNorm,
                     {2 * (n.project + n.matrix), 2 * s.width() / kPanel, 1, 2});
  packing.finish(target, n.project + n.update, layer);
}

// Adds attention's launches on what `args` writes, with the workspace past the plan's. Returns how
// much they take of that.
size_t add_attention(const Target& target, Plan& plan, const Args& args, const View& bias) {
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
  Plan inner{.workspace = plan.workspace + plan.workspace_bytes};
  attention::plan_call(target, problem, inner);
  plan.arguments.append(inner.arguments);
  for (const Variant& variant : inner.variants()) plan.add(variant);
  return inner.workspace_bytes;
}

void plan_rows(const Target& target, const Problem& problem, Plan& plan, const LayerArgs& layer) {
  const auto s = plan.signature.as<Fields>();
  const Panels n(s);
  const double inf = problem.scalars[kInf] == 0 ? 1e9 : problem.scalars[kInf];
  if (!(inf > 0 && inf <= 1e30))
    fail(ErrorCode::kInvalidArgument, "inf is {}, but must be above 0 and at most 1e30", inf);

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
  const int padded = layer.row_strips * kStrip;
  const View bias = reserve_planar(plan, layer, s.tokens, padded, s.heads, 2);
  const View key_mask = reserve_planar(plan, layer, s.tokens, padded, 1, 4);
  View read_bias = bias;
  if (flag_of(problem, kTransposeBias)) std::swap(read_bias.row, read_bias.position);

  size_t attention_bytes = 0;
  for (int first = 0; first < s.tokens; first += rows) {
    LayerArgs part = layer;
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
    before.inf = static_cast<float>(inf);

    attention_bytes = std::max(attention_bytes, add_attention(target, plan, before, read_bias));

    const Variant update = variant_of(target, plan.signature, kUpdate);
    plan.bind(add_launch<Args>(plan, update, part, n.project).qkv[0], qkv[0]);
  }
  plan.workspace_bytes += attention_bytes;
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const int width = extent_of(problem, kQWeight, 1), heads = extent_of(problem, kBiasWeight, 1);
  if (heads == 0 || width % heads != 0) {
    fail(ErrorCode::kInvalidArgument, "the {} rows of q_weight do not divide into {} heads", width,
         heads);
  }
  const Fields s =
      sign(problem, plan,
           {.heads = heads, .head_dim = width / heads, .tokens = extent_of(problem, kX, 1)});
  for (const int role : {kQWeight, kKWeight, kVWeight, kGateWeight})
    require_shape(problem, role, {width, s.channels});
  require_shape(problem, kBiasWeight, {heads, s.channels});
  require_shape(problem, kOutWeight, {s.channels, width});
  extent_of(problem, kOut, 0);
  LayerArgs layer = lay_out(target, problem, plan, /*square=*/true);
  if (flag_of(problem, kEnding)) transpose(layer);
  if (layer.strips() == 0) return;
  pack_weights(target, problem, plan, layer);
  plan_rows(target, problem, plan, layer);
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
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
    Plan plan;
    attention::add_launches(target, core, many_rows, plan);
    all.insert(all.end(), plan.variants().begin(), plan.variants().end());
  }
  return all;
}

void check_widths(const Signature& signature) {
  check_fields(signature);
  const auto s = signature.as<Fields>();
  check_width("heads x head dim", s.width());
  if (s.head_dim < 8)
    fail(ErrorCode::kUnsupported, "the head dim is {}, but must be 8 or more", s.head_dim);
}

}  // namespace

constexpr Operation kOperation = as_layer<Args>({
    .name = "triangle_attention",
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

}  // namespace attnjit::templates::triangle_attention
