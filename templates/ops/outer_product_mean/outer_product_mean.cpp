// The update of the pair tensor from the MSA: the mean over its rows of the outer products of two
// projections, projected in turn.
#include "templates/ops/outer_product_mean/outer_product_mean.hpp"

#include <fmt/format.h>

#include "support/error.hpp"
#include "templates/gemm/gemm.hpp"
#include "templates/ops/outer_product_mean/kernels/args.hpp"
#include "templates/projection/projection.hpp"

namespace attnjit::templates::outer_product_mean {
namespace {

using namespace projection;
using namespace kernels::outer_product_mean;
using kernels::ceil_div;
using enum TensorSpec::Trait;

constexpr std::string_view kPairs = "batch tokens tokens out_channels";
constexpr TensorSpec kTensors[] = {
    {"m", "batch rows tokens channels", kAligned},
    {"mask", "batch rows tokens", kOptional | kBroadcast, "mask"},
    {"norm_weight", "channels", kOptional},
    {"norm_bias", "channels", kOptional},
    {"a_weight", "hidden channels"},
    {"b_weight", "hidden channels"},
    {"out_weight", "out_channels hidden*hidden"},
    {"out_bias", "out_channels", kOptional},
    {"residual", kPairs, kOptional | kAligned},
    {.name = "out", .shape = kPairs, .traits = kOutput | kAligned, .in_place_of = "residual"}};

// With count_eps, the sum and the bias are divided by count + count_eps. Without it, the sum alone
// is divided by max(count, 1).
enum Scalar : uint8_t { kEps, kCountEps };
constexpr ScalarSpec kScalars[] = {kEpsScalar, {"count_eps", ScalarSpec::kReal, 0, 1e-30, 1}};

constexpr Field kFields[] = {
    dtype_field(offsetof(Fields, dtype)),
    precision_field(offsetof(Fields, precision)),
    size_field("channels", offsetof(Fields, channels), kMaxMsaChannels, kSquare),
    size_field("hidden", offsetof(Fields, hidden), 2 * kSquare, kSquare),
    size_field("out_channels", offsetof(Fields, out_channels), 1024, kSquare),
    {.name = "out",
     .offset = offsetof(Fields, out),
     .kind = Field::kOtherType,
     .label = "out",
     .optional = true}};

// ---- Kernels. Their signatures have the precision tf32 for one term, and full for two. ----

int terms_of_kernel(const Variant& variant) {
  return gemm::terms_for(variant.signature.as<Fields>().precision);
}

RowConfig update_config(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  return {static_cast<int>(s.out), s.out_channels, terms_of_kernel(variant)};
}

// A lane's sums, and two stages of its pairs.
int update_words(const Variant& variant) {
  return (update_config(variant).channels / 2 + 32) * variant.tile.as<Tiling>().tiles;
}

const TileParameter kParameters[] = {{'w', "waves", {4, 8}}, {'t', "tiles", {1, 2}}};
const TuningSpace kUpdateTilings = {
    kParameters, [](const Variant& v) {
      return v.tile.as<Tiling>().tiles == 1 ||
             (v.target->vendor == Vendor::kNvidia && terms_of_kernel(v) == 1);
    }};

// NVIDIA's narrow tiles would spend longer on the weights in shared memory than on the sums.
Tile usual_update_tile(const Target& target, int terms) {
  const bool has_two = target.vendor == Vendor::kNvidia && terms == 1;
  const int waves = has_two || target.family.arch.wave_size == 64 ? 4 : 8;
  return Tile::of(kUpdateTilings, Tiling{waves, has_two ? 2 : 1});
}

enum Kernel : uint8_t { kMaskKernel, kUpdate };
constexpr KernelSpec kKernels[] = {
    {"mask",
     [](const Variant& v) {
       return Source{
           .family = wave_family(*v.target),
           .file = "templates/ops/outer_product_mean/kernels/mask.hpp",
           .configuration = fmt::format("constexpr int kTerms = {};\n", terms_of_kernel(v)),
           .parameter_bytes = sizeof(MaskArgs)};
     },
     [](const Variant&) { return Resources{kernels::kHelperThreads}; },
     [](const Variant& v, Parameter parameter) -> double {
       return ceil_div(parameter.as<MaskArgs>().padded_tokens,
                       kernels::kHelperThreads / v.target->family.arch.wave_size);
     }},
    {"update",
     [](const Variant& v) {
       return row_source(v, "templates/ops/outer_product_mean/kernels/update.hpp", update_config(v),
                         sizeof(UpdateArgs));
     },
     [](const Variant& v) {
       const int shared_bytes =
           ring_slots(v.target->family.arch) * stage_bytes(update_config(v).channels);
       return row_resources(v, std::min(update_words(v), 128), shared_bytes);
     },
     [](const Variant& v, Parameter parameter) {
       const auto& args = parameter.as<UpdateArgs>();
       return static_cast<double>(args.slices) * ceil_div(args.lines * args.tokens, block_rows(v));
     }}};

// ---- The plan ----

class Planner {
 public:
  Planner(const Target& target, const Problem& problem, Plan& plan)
      : target_(target),
        problem_(problem),
        plan_(plan),
        products_(target, problem, plan),
        fields_(plan.signature.as<Fields>()),
        terms_(terms_of(problem)),
        tokens_(limited_extent(problem.extents, "tokens", kMaxTokens)),
        rows_(limited_extent(problem.extents, "rows", kMaxMsaRows)) {}

  void pack_weights() {
    const auto& t = problem_.tensors;
    const int groups = fields_.hidden / kSquare;
    const Tensor bounds = plan_.take(DType::kF32, {2, fields_.hidden});
    factor_weights_ = take_packed(plan_, int64_t{2} * fields_.hidden, fields_.channels, terms_);
    for (const int f : {0, 1}) {
      pack(target_, plan_, {t[kAWeight + f], t[kNormWeight], t[kNormBias]}, terms_,
           narrowed(factor_weights_, 0, int64_t{f} * groups, groups), selected(bounds, 0, f));
    }
    const Layer out = {.weight = t[kOutWeight],
                       .scale = selected(bounds, 0, 1),
                       .bias = t[kOutBias],
                       .outer_scale = selected(bounds, 0, 0),
                       .input_unit = 1 / (factor_gain() * factor_gain() *
                                          kernels::projection::sums_shrink(terms_))};
    out_weights_ = take_and_pack(target_, plan_, out, terms_);
  }

  void add_entry(int64_t entry) {
    const Plan::Scratch scratch(plan_);
    const Counts counts = count_rows(entry);
    const Tensor factors = project_to_operand(target_, plan_,
                                              {.rows = transposed(of_entry(kM, entry), 0, 1),
                                               .packed = factor_weights_,
                                               .row_gains = counts.fractions,
                                               .part_outputs = fields_.hidden,
                                               .terms = terms_,
                                               .gain = factor_gain(),
                                               .eps = problem_.scalars[kEps]});
    const int64_t hidden = fields_.hidden, width = tokens_ * hidden;
    const int64_t together =
        part_size(problem_, tokens_, hidden * width * size_of(sums_type(terms_)));
    const Tensor room = plan_.take(sums_type(terms_), {together * hidden, width});
    for (int64_t first = 0; first < tokens_; first += together) {
      const int64_t lines = std::min(together, tokens_ - first);
      const Tensor sums = narrowed(room, 0, 0, lines * hidden);
      multiply(narrowed(selected(factors, 0, 0), 0, first * hidden, lines * hidden),
               selected(factors, 0, 1), sums);
      UpdateArgs& args = launch_update(entry, counts, sums);
      args.first_line = static_cast<int>(first);
      args.lines = static_cast<int>(lines);
    }
  }

 private:
  struct Counts {
    Tensor scales, fractions, of_pairs;
  };

  // A factor at its bound. With one term, the square of this must fit float16.
  float factor_gain() const { return terms_ == 1 ? 240 : 0x1p15F; }

  Tensor of_entry(int role, int64_t entry) const {
    const Tensor& tensor = problem_.tensors[role];
    return tensor ? selected(tensor, 0, entry) : tensor;
  }

  Variant variant(Kernel kernel, Fields fields = {}, const Tile& tile = {}) const {
    fields.precision = terms_ == 1 ? Precision::kTF32 : Precision::kFull;
    return {&target_, Signature::of(*problem_.operation, fields), tile, kernel};
  }

  void multiply(const Tensor& a, const Tensor& b, const Tensor& out) {
    products_.multiply({.numbers = a, .terms = terms_}, {.numbers = b, .terms = terms_}, out,
                       {.one_tile = true});
  }

  Counts count_rows(int64_t entry) {
    auto& args = plan_.launch<MaskArgs>(variant(kMaskKernel));
    args.tokens = tokens_;
    args.rows = rows_;
    args.padded_tokens = kernels::round_up(tokens_, 8);
    args.padded_rows = padded_depth(rows_);
    const Counts counts = {plan_.take(DType::kF32, {args.padded_tokens, 2}),
                           plan_.take(DType::kF32, {args.padded_tokens, args.padded_rows}),
                           plan_.take(sums_type(terms_), {tokens_, args.padded_tokens})};
    const Tensor operand =
        plan_.take(DType::kF16, {args.padded_tokens, int64_t{args.padded_rows} * terms_});
    if (problem_.tensors[kMask]) bind(plan_, args.mask, transposed(of_entry(kMask, entry), 0, 1));
    plan_.bind(args.scales, counts.scales);
    plan_.bind(args.fractions, counts.fractions);
    plan_.bind(args.operand, operand);
    multiply(narrowed(operand, 0, 0, tokens_), operand, counts.of_pairs);
    return counts;
  }

  UpdateArgs& launch_update(int64_t entry, const Counts& counts, const Tensor& sums) {
    int slice = 4 * kSquare;
    while (fields_.out_channels % slice != 0) slice -= kSquare;
    auto& args = plan_.launch<UpdateArgs>(variant(
        kUpdate, {.out_channels = slice, .out = fields_.out}, usual_update_tile(target_, terms_)));
    plan_.bind(args.sums, sums);
    plan_.bind(args.counts, counts.of_pairs);
    plan_.bind(args.scales, counts.scales);
    plan_.bind(args.weights, out_weights_);
    bind(plan_, args.residual, of_entry(kResidual, entry), /*channel_dimensions=*/1);
    bind(plan_, args.out, of_entry(kOut, entry), /*channel_dimensions=*/1);
    args.tokens = tokens_;
    args.padded_tokens = static_cast<int>(counts.of_pairs.shape[1]);
    args.hidden = fields_.hidden;
    args.slices = fields_.out_channels / slice;
    args.count_eps = static_cast<float>(problem_.scalars[kCountEps]);
    return args;
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  gemm::Planner products_;
  Fields fields_;
  int terms_, tokens_, rows_;
  Tensor factor_weights_, out_weights_;
};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  if (t[kResidual] && t[kResidual].dtype != t[kOut].dtype) {
    fail(ErrorCode::kInvalidArgument,
         "the dtype of out is {}, but must be {}, like that of residual", name_of(t[kOut].dtype),
         name_of(t[kResidual].dtype));
  }
  Planner planner(target, problem, plan);
  if (is_empty(t[kOut])) return;
  if (is_empty(t[kM])) fail(ErrorCode::kInvalidArgument, "m has no rows to take the mean of");
  planner.pack_weights();
  for (int64_t entry = 0; entry < problem.extents["batch"]; ++entry) planner.add_entry(entry);
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  auto s = signature.as<Fields>();
  if (s.out == DType::kNone) s.out = s.dtype;
  return example_variants(target, Signature::of(*signature.operation, s));
}

}  // namespace

extern constexpr Operation kOperation = {.name = "outer_product_mean",
                                         .tensors = kTensors,
                                         .scalars = kScalars,
                                         .kernels = kKernels,
                                         .fields = kFields,
                                         .plan = plan_call,
                                         .variants = all_variants};

}  // namespace attnjit::templates::outer_product_mean
