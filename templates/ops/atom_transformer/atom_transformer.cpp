// A stack of diffusion's blocks in which each window of atoms attends to the atoms around it.
#include "templates/ops/atom_transformer/atom_transformer.hpp"

#include <cmath>

#include "support/error.hpp"

namespace attnjit::templates::atom_transformer {
namespace {

using namespace diffusion;
using enum TensorSpec::Trait;
using kernels::View;

enum OwnRole : uint8_t { kModulation = kKeyAdaLn + kAdaLnRoles, kBias, kFirstKeys };
constexpr std::string_view kStream = "batch samples atoms channels";
constexpr TensorSpec kTensors[] = {
    {"x", kStream, kDense, "fp32"},
    {.name = "out", .shape = kStream, .traits = kDense | kOutput, .dtype = "x", .in_place_of = "x"},
    {"conditioning", "batch 1 atoms conditioning_channels", kDense, "x", "modulation"},
    DIFFUSION_WEIGHTS,
    DIFFUSION_ADALN("key", kOptional),
    {"modulation", "... batch atoms columns", kOptional | kDense, "x"},
    {"bias", "... batch windows heads 32 128", kAligned, "fp32"},
    {"first_keys", "batch windows", kDense, "int32"}};

constexpr int64_t kMaxRows = int64_t{1} << 30;

void check_fields(const Signature& signature) {
  check_widths(signature);
  const auto s = signature.as<Fields>();
  if (s.channels == 8 * s.heads || s.channels == 16 * s.heads || s.channels == 32 * s.heads) return;
  fail(ErrorCode::kUnsupported, "{} channels in {} heads give no head dim of 8, 16 or 32",
       s.channels, s.heads);
}

// Adds the three launches of one block after another.
class Blocks {
 public:
  Blocks(const Target& target, const Problem& problem, Plan& plan)
      : target_(target),
        problem_(problem),
        plan_(plan),
        x_(problem.tensors[kX]),
        projections_(
            plan.take(s_.terms() == 1 ? DType::kF16 : DType::kF32,
                      {batch_, samples_, atoms_, int64_t{atoms::kProjections} * s_.channels})) {}

  // `packed` is [1, bytes], `modulation` [batch, atoms, columns], and `bias` this block's.
  void add(const Tensor& packed, const Tensor& modulation, const Tensor& bias) {
    const atoms::PanelCounts counts = panel_counts(s_);
    work_on_rows(kProject, packed, modulation, 0, counts.project());
    attend(packed, bias);
    work_on_rows(kFinish, packed, modulation, counts.project(), counts.finish());
    x_ = problem_.tensors[kOut];
  }

 private:
  // Of a [batch, samples, atoms, columns].
  void bind_rows(View& view, const Tensor& rows) {
    const auto& strides = rows.strides;
    plan_.bind(view, {rows.data, 0, strides[0], strides[1], s_.channels / s_.heads, strides[2], 1},
               rows.source);
  }

  void work_on_rows(Kernel kernel, const Tensor& packed, const Tensor& modulation, int first_panel,
                    int panels) {
    auto& args = plan_.launch<atoms::RowArgs>(make_variant(target_, s_, kernel));
    args.outers = 1;
    args.inners = batch_;
    args.rows = samples_;
    args.length = atoms_;
    args.set_row_strips(kernels::ceil_div(atoms_, kernels::pair::kStrip));
    args.eps = static_cast<float>(problem_.scalars[kEps]);
    args.compute_units =
        problem_.compute_units > 0 ? problem_.compute_units : target_.compute_units;
    bind_rows(args.x, x_);
    bind_rows(args.out, problem_.tensors[kOut]);
    bind_rows(args.projections, projections_);
    plan_.bind(args.modulation,
               {modulation.data, 0, modulation.strides[0], 0, 0, modulation.strides[1], 1},
               modulation.source);

    const Weights weights(s_, packed);
    args.panel_count = panels;
    plan_.bind(
        args.panels,
        reinterpreted(packed, layout_.panels + panel_bytes(target_, first_panel), DType::kU8, {}));
    plan_.bind(args.projection_units, weights.projections.units);
    plan_.bind(args.projection_bias, weights.projections.bias);
    plan_.bind(args.out_units, weights.out.units);
    plan_.bind(args.up_units, weights.up.units);
    plan_.bind(args.down_units, weights.down.units);
  }

  void attend(const Tensor& packed, const Tensor& bias) {
    auto& args = plan_.launch<atoms::WindowArgs>(make_variant(target_, s_, kAttend));
    for (const auto& [view, part] :
         {std::pair(&args.q, atoms::kQ), {&args.k, atoms::kK}, {&args.v, atoms::kV}})
      bind_rows(*view, narrowed(projections_, 3, int64_t{part} * s_.channels, s_.channels));
    const auto& strides = bias.strides;
    plan_.bind(args.bias, {bias.data, 0, strides[0], strides[1], strides[2], strides[3], 1},
               bias.source);
    plan_.bind(args.first_keys, problem_.tensors[kFirstKeys]);
    plan_.bind(args.score_unit, reinterpreted(packed, layout_.score_unit, DType::kF32, {}));
    args.scale = static_cast<float>(std::sqrt(static_cast<double>(s_.heads) / s_.channels));
    args.batch = batch_;
    args.samples = samples_;
    args.atoms = atoms_;
    args.windows = extent("windows");
  }

  int extent(std::string_view name) const { return static_cast<int>(problem_.extents[name]); }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  Fields s_ = plan_.signature.as<Fields>();
  PackedLayout layout_{target_, s_};
  int batch_ = extent("batch"), samples_ = extent("samples"), atoms_ = extent("atoms");
  Tensor x_;  // `out`, from the second block on
  Tensor projections_;
};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  const auto s = plan.signature.as<Fields>();
  if (is_empty(t[kX])) return;
  if (const int64_t rows = as_rows(t[kX]).shape[0]; rows > kMaxRows)
    fail(ErrorCode::kUnsupported, "x has {} rows, and the limit is {}: split its samples", rows,
         kMaxRows);
  const Tensor packed = packed_blocks(target, problem, plan), bias = with_blocks(problem, t[kBias]);
  Blocks blocks(target, problem, plan);
  if (t[kModulation]) {
    const Tensor modulation = with_blocks(problem, t[kModulation]);
    for (int64_t i = 0; i < packed.shape[0]; ++i)
      blocks.add(narrowed(packed, 0, i, 1), selected(modulation, 0, i), selected(bias, 0, i));
    return;
  }

  gemm::Planner planner(target, problem, plan);
  const Modulator modulator(planner, s, as_rows(t[kConditioning]), problem.scalars[kEps]);
  const Tensor modulation = plan.take(
      DType::kF32, {problem.extents["batch"], problem.extents["atoms"], modulation_columns(s)});
  for (int64_t i = 0; i < packed.shape[0]; ++i) {
    const Tensor own = narrowed(packed, 0, i, 1);
    modulator.modulate({s, own}, as_rows(modulation), /*one_tile=*/true);
    blocks.add(own, modulation, selected(bias, 0, i));
  }
}

constexpr auto kPackingTensors = packing_tensors(kTensors, "packed");
constexpr Operation kPacking = {.name = "pack_atom_transformer",
                                .tensors = kPackingTensors,
                                .scalars = kScalars,
                                .fields = kFieldsOfWeights,
                                .plan = plan_packing,
                                .derive = derive,
                                .validate = check_widths,
                                .variants = all_variants};

}  // namespace

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  const auto s = signature.as<Fields>();
  Problem example = example_call(target, signature, {},
                                 {"second_up_weight", "key_norm_weight", "key_scale_weight",
                                  "key_scale_bias", "key_shift_weight"});
  if (s.second_up == 0) example.tensors[kSecondUpWeight] = {};
  if (s.key_norm == 0) std::fill_n(&example.tensors[kKeyAdaLn], kAdaLnRoles, Tensor{});
  std::vector<Variant> all = planned_variants(target, signature, example);
  std::ranges::stable_partition(all, [](const Variant& v) {
    return v.signature.operation == &kOperation && v.tile != Tile{};
  });
  return all;
}

constexpr Operation kOperation = {.name = "atom_transformer",
                                  .tensors = kTensors,
                                  .scalars = kScalars,
                                  .kernels = kKernels,
                                  .fields = kFields,
                                  .plan = plan_call,
                                  .packing = &kPacking,
                                  .derive = derive,
                                  .validate = check_fields,
                                  .variants = all_variants};

}  // namespace attnjit::templates::atom_transformer
