// The update of the MSA from the pair tensor: a gated average over the tokens, with the same
// weights in every row.
#include "templates/ops/pair_weighted_average/pair_weighted_average.hpp"

#include <fmt/format.h>

#include "support/error.hpp"
#include "templates/gemm/gemm.hpp"
#include "templates/ops/pair_bias/pair_bias.hpp"
#include "templates/ops/pair_weighted_average/kernels/args.hpp"
#include "templates/projection/projection.hpp"

namespace attnjit::templates::pair_weighted_average {
namespace {

using namespace projection;
using namespace kernels::pair_weighted_average;
using kernels::ceil_div;
using enum TensorSpec::Trait;

constexpr int kMaxHeads = 64, kMaxHeadDim = 128;

constexpr std::string_view kMsa = "batch rows tokens channels";
constexpr TensorSpec kTensors[] = {
    {"m", kMsa, kAligned},
    {"z", "batch tokens tokens z_channels", kAligned},
    {"mask", "batch tokens tokens", kOptional | kBroadcast, "mask"},
    {"norm_weight", "channels", kOptional},
    {"norm_bias", "channels", kOptional},
    {"z_norm_weight", "z_channels", kOptional},
    {"z_norm_bias", "z_channels", kOptional},
    {"z_weight", "heads z_channels"},
    {"v_weight", "heads*head_dim channels"},
    {"gate_weight", "heads*head_dim channels"},
    {"out_weight", "channels heads*head_dim"},
    {.name = "out", .shape = kMsa, .traits = kOutput | kAligned, .dtype = "m", .in_place_of = "m"}};

// `eps` is of both norms, and a score gets inf * (mask - 1).
enum Scalar : uint8_t { kEps, kInf, kResidual };
constexpr ScalarSpec kScalars[] = {
    kEpsScalar, {"inf", ScalarSpec::kReal, 1e9, 1, 1e30}, {"residual", ScalarSpec::kFlag}};

constexpr Field kFields[] = {
    dtype_field(offsetof(Fields, dtype)),
    precision_field(offsetof(Fields, precision)),
    size_field("channels", offsetof(Fields, channels), kMaxMsaChannels, kSquare),
    size_field("heads", offsetof(Fields, heads), kMaxHeads),
    size_field("head_dim", offsetof(Fields, head_dim), kMaxHeadDim, 8),
    size_field("z_channels", offsetof(Fields, z_channels), kMaxChannels, kSquare),
    {.name = "z",
     .offset = offsetof(Fields, z),
     .kind = Field::kOtherType,
     .label = "z",
     .optional = true}};

void check_fields(const Signature& signature) {
  const auto s = signature.as<Fields>();
  if (s.heads * s.head_dim % kSquare == 0) return;
  fail(ErrorCode::kUnsupported, "heads x head_dim is {} x {}, but must be a multiple of {}",
       s.heads, s.head_dim, kSquare);
}

// ---- Kernels. Their signatures have the precision tf32 for one term, and full for two. ----

RowConfig config_of(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  return {static_cast<int>(s.dtype), s.channels, gemm::terms_for(s.precision)};
}

enum Kernel : uint8_t { kSoftmax, kUpdate };
constexpr KernelSpec kKernels[] = {
    {"softmax",
     [](const Variant& v) {
       return Source{
           .family = wave_family(*v.target),
           .file = "templates/ops/pair_weighted_average/kernels/softmax.hpp",
           .configuration = fmt::format("constexpr int kTerms = {};\n", config_of(v).terms),
           .parameter_bytes = sizeof(SoftmaxArgs)};
     },
     [](const Variant&) { return Resources{kernels::kHelperThreads}; },
     [](const Variant& v, Parameter parameter) -> double {
       const auto& args = parameter.as<SoftmaxArgs>();
       return ceil_div(args.heads * args.tokens,
                       kernels::kHelperThreads / v.target->family.arch.wave_size);
     }},
    {"update",
     [](const Variant& v) {
       return row_source(v, "templates/ops/pair_weighted_average/kernels/update.hpp", config_of(v),
                         sizeof(UpdateArgs));
     },
     [](const Variant& v) {
       const RowConfig config = config_of(v);
       return row_resources(v, config.channels / 2 + (config.channels / 4 + 16) * config.terms);
     },
     [](const Variant& v, Parameter parameter) {
       const auto& args = parameter.as<UpdateArgs>();
       return static_cast<double>(args.tokens) * ceil_div(args.rows, block_rows(v));
     }}};

// ---- The plan ----

// The tensor with a first dimension of 1.
Tensor as_one_block(Tensor tensor) {
  std::shift_right(tensor.shape.begin(), tensor.shape.end(), 1);
  std::shift_right(tensor.strides.begin(), tensor.strides.end(), 1);
  tensor.shape[0] = 1;
  ++tensor.rank;
  return tensor;
}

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
    const Tensor bounds = plan_.take(DType::kF32, {width()});
    v_weights_ =
        take_and_pack(target_, plan_, {t[kVWeight], t[kNormWeight], t[kNormBias]}, terms_, bounds);
    gate_weights_ =
        take_and_pack(target_, plan_, {t[kGateWeight], t[kNormWeight], t[kNormBias]}, terms_);
    const float unit =
        1 / (weight_gain() * value_gain() * kernels::projection::sums_shrink(terms_));
    out_weights_ = take_and_pack(
        target_, plan_, {.weight = t[kOutWeight], .scale = bounds, .input_unit = unit}, terms_);
  }

  void add_entry(int64_t entry) {
    const Plan::Scratch scratch(plan_);
    const Tensor weights = weigh_tokens(entry);
    const int64_t row_bytes = int64_t{width()} * padded_depth(tokens_) * terms_ * 4;
    const int64_t together = part_size(problem_, rows_, row_bytes);
    for (int64_t first = 0; first < rows_; first += together) {
      const auto part = [&](int role) {
        return narrowed(selected(problem_.tensors[role], 0, entry), 0, first,
                        std::min(together, rows_ - first));
      };
      update_rows(weights, part(kM), part(kOut));
    }
  }

 private:
  int width() const { return fields_.heads * fields_.head_dim; }

  // A weight of 1, and a value at its bound. With one term, their product must fit float16.
  float weight_gain() const { return terms_ == 1 ? 0x1p11F : 0x1p15F; }
  float value_gain() const { return terms_ == 1 ? 28 : 0x1p15F; }

  Variant variant(Kernel kernel, Fields fields = {}, const Tile& tile = {}) const {
    fields.precision = terms_ == 1 ? Precision::kTF32 : Precision::kFull;
    return {&target_, Signature::of(*problem_.operation, fields), tile, kernel};
  }

  Tensor weigh_tokens(int64_t entry) {
    const auto& t = problem_.tensors;
    const int heads = fields_.heads, padded = padded_depth(tokens_);
    const Tensor weights = plan_.take(DType::kF16, {heads, tokens_, int64_t{padded} * terms_});
    const Plan::Scratch scratch(plan_);
    Problem scoring{.operation = &pair_bias::kOperation, .compute_units = problem_.compute_units};
    scoring.tensors[pair_bias::kZ] = narrowed(t[kZ], 0, entry, 1);
    scoring.tensors[pair_bias::kWeight] = as_one_block(t[kZWeight]);
    scoring.tensors[pair_bias::kNormWeight] = t[kZNormWeight];
    scoring.tensors[pair_bias::kNormBias] = t[kZNormBias];
    scoring.tensors[pair_bias::kOut] = plan_.take(DType::kF32, {1, 1, heads, tokens_, tokens_});
    scoring.scalars[pair_bias::kEps] = problem_.scalars[kEps];
    plan_.call(target_, scoring);

    auto& args = plan_.launch<SoftmaxArgs>(variant(kSoftmax));
    plan_.bind(args.scores, scoring.tensors[pair_bias::kOut]);
    if (t[kMask]) bind(plan_, args.mask, selected(t[kMask], 0, entry));
    plan_.bind(args.operand, weights);
    args.heads = heads;
    args.tokens = tokens_;
    args.padded = padded;
    args.inf = static_cast<float>(problem_.scalars[kInf]);
    args.gain = weight_gain();
    return weights;
  }

  void update_rows(const Tensor& weights, const Tensor& m, const Tensor& out) {
    const Plan::Scratch scratch(plan_);
    const Tensor values = project_to_operand(target_, plan_,
                                             {.rows = m,
                                              .packed = v_weights_,
                                              .part_outputs = fields_.head_dim,
                                              .terms = terms_,
                                              .gain = value_gain(),
                                              .eps = problem_.scalars[kEps]});
    const Tensor averages =
        plan_.take(sums_type(terms_), {fields_.heads, tokens_, values.shape[1]});
    products_.multiply({.numbers = weights, .terms = terms_}, {.numbers = values, .terms = terms_},
                       averages, {.one_tile = true});

    auto& args = plan_.launch<UpdateArgs>(
        variant(kUpdate, {.dtype = fields_.dtype, .channels = fields_.channels},
                Tile::of(kWaves, kUsualTiling)));
    bind(plan_, args.m, transposed(m, 0, 1), /*channel_dimensions=*/1);
    bind(plan_, args.out, transposed(out, 0, 1), /*channel_dimensions=*/1);
    plan_.bind(args.averages, averages);
    plan_.bind(args.gate_weights, gate_weights_);
    plan_.bind(args.out_weights, out_weights_);
    args.tokens = tokens_;
    args.rows = static_cast<int>(m.shape[0]);
    args.head_dim = fields_.head_dim;
    args.width = width();
    args.residual = static_cast<int>(problem_.scalars[kResidual]);
    args.eps = static_cast<float>(problem_.scalars[kEps]);
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  gemm::Planner products_;
  Fields fields_;
  int terms_, tokens_, rows_;
  Tensor v_weights_, gate_weights_, out_weights_;
};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  Planner planner(target, problem, plan);
  if (is_empty(problem.tensors[kM])) return;
  planner.pack_weights();
  for (int64_t entry = 0; entry < problem.extents["batch"]; ++entry) planner.add_entry(entry);
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  auto s = signature.as<Fields>();
  if (s.z == DType::kNone) s.z = s.dtype;
  return example_variants(target, Signature::of(*signature.operation, s));
}

}  // namespace

extern constexpr Operation kOperation = {.name = "pair_weighted_average",
                                         .tensors = kTensors,
                                         .scalars = kScalars,
                                         .kernels = kKernels,
                                         .fields = kFields,
                                         .plan = plan_call,
                                         .validate = check_fields,
                                         .variants = all_variants};

}  // namespace attnjit::templates::pair_weighted_average
