// The GEMM's kernels as text and as launches.
#include "templates/gemm/variants.hpp"

#include <fmt/format.h>

namespace attnjit::templates::gemm {
namespace {

using namespace kernels::gemm;
using kernels::ceil_div;

// A type such as Shift<Scale<Read>>, and the same as words for a kernel's name.
struct Composition {
  std::string type, words;

  void wrap_if(bool wanted, std::string_view outer, std::string_view word) {
    if (!wanted) return;
    type = fmt::format("{}{}>", outer, type);
    words += fmt::format("_{}", word);
  }
};

Composition prologue_of(const PrepareKind& kind) {
  Composition prologue{"Read"};
  prologue.wrap_if((kind.steps & PrepareKind::kNorm) != 0, "Norm<", "norm");
  prologue.wrap_if((kind.steps & PrepareKind::kRmsNorm) != 0, "RmsNorm<", "rms");
  prologue.wrap_if((kind.steps & PrepareKind::kScale) != 0, "Scale<", "scale");
  prologue.wrap_if((kind.steps & PrepareKind::kShift) != 0, "Shift<", "shift");
  return prologue;
}

Composition epilogue_of(const ProductKind& kind) {
  const auto has = [&](ProductKind::Step step) { return (kind.steps & step) != 0; };
  if (has(ProductKind::kSwigluOperand)) return {"SwigluOperand", "_swiglu_operand"};
  Composition epilogue =
      has(ProductKind::kScale) ? Composition{"Scale", "_scale"} : Composition{"Store"};
  epilogue.wrap_if(has(ProductKind::kBias), "Bias<", "bias");
  epilogue.wrap_if(has(ProductKind::kGlu), "Glu<", "glu");
  epilogue.wrap_if(kind.factors > 1 && !has(ProductKind::kGlu),
                   fmt::format("Swiglu<{}, ", kind.factors), fmt::format("swiglu{}", kind.factors));
  epilogue.wrap_if(has(ProductKind::kRelu), "Relu<", "relu");
  epilogue.wrap_if(has(ProductKind::kSaturate), "Saturate<", "saturate");
  epilogue.wrap_if(has(ProductKind::kSigmoid), "Sigmoid<", "sigmoid");
  epilogue.wrap_if(has(ProductKind::kGate), "Gate<", "gate");
  epilogue.wrap_if(has(ProductKind::kResidual), "Residual<", "residual");
  return epilogue;
}

std::string file_of(const Variant& variant) {
  return fmt::format("templates/gemm/kernels/{}.hpp", variant.role());
}

Source prepare_source(const Variant& variant) {
  const auto kind = variant.signature.as<PrepareKind>();
  return {.family = variant.target->family,
          .file = file_of(variant),
          .configuration = fmt::format(
              "constexpr PrepareConfig kConfig = {{.type = {}, .terms = {}, .columns = {}}};\n"
              "#define PROLOGUE {}\n",
              kind.config.type, kind.config.terms, kind.config.columns, prologue_of(kind).type),
          .parameter_bytes = sizeof(PrepareArgs)};
}

Source product_source(const Variant& variant) {
  const Config c = config_of(variant);
  const Tiling& t = c.tile;
  return {.family = variant.target->family,
          .file = file_of(variant),
          .configuration = fmt::format(
              R"(constexpr Config kConfig = {{
    .arch = kArch, .type = {}, .terms = {}, .a_transposed = {}, .b_transposed = {},
    .out_type = {}, .aligned = {},
    .tile = {{.rows = {}, .columns = {}, .row_waves = {}, .column_waves = {},
             .teams = {}, .line = {}, .stages = {}, .blocks = {}, .as_launched = {}}}}};
#define EPILOGUE {}
)",
              c.type, c.terms, c.a_transposed, c.b_transposed, c.out_type, c.aligned, t.rows,
              t.columns, t.row_waves, t.column_waves, t.teams, t.line, t.stages, t.blocks,
              t.as_launched, epilogue_of(variant.signature.as<ProductKind>()).type),
          .parameter_bytes = sizeof(ProductArgs),
          .hints = t.hints,
          .stages_ahead = t.stages_ahead};
}

Resources product_resources(const Variant& variant) {
  const Config c = config_of(variant);
  Resources resources = {c.threads(), c.shared_bytes(), c.tile.blocks};
  if (c.hopper()) {
    resources.box_lines = {c.a_transposed ? c.tile.line : c.tile.rows,
                           c.b_transposed ? c.tile.line : c.tile.columns};
  }
  return resources;
}

template <typename Args>
double matrices_of(const Args& args) {
  return static_cast<double>(args.outers) * args.inners;
}

double product_blocks(const Variant& variant, Parameter parameter) {
  const Config c = config_of(variant);
  const auto& args = parameter.as<ProductArgs>();
  const double tiles =
      checked_blocks(matrices_of(args) * args.splits * ceil_div(args.rows, c.tile.rows) *
                     ceil_div(args.columns, c.tile.columns));
  return c.hopper() ? std::min<double>(tiles, args.compute_units * c.tile.blocks) : tiles;
}

double prepare_blocks(const Variant& variant, Parameter parameter) {
  const auto& args = parameter.as<PrepareArgs>();
  const int waves = kernels::kHelperThreads / variant.target->family.arch.wave_size;
  return matrices_of(args) * ceil_div(written_rows(args), waves);
}

double summing_blocks(const Variant& variant, Parameter parameter) {
  const auto& args = parameter.as<ProductArgs>();
  return matrices_of(args) *
         ceil_div(args.rows, kSummingWaves * variant.target->family.arch.mma_m) *
         ceil_div(args.columns, kGroup * variant.signature.as<ProductKind>().factors);
}

std::string_view type_name(DType dtype) { return dtype == DType::kNone ? "any" : name_of(dtype); }

std::string name_prologue(const Variant& variant) {
  const auto kind = variant.signature.as<PrepareKind>();
  return fmt::format("attnjit_gemm_prepare_{}_k{}_x{}{}",
                     type_name(static_cast<DType>(kind.config.type)), kind.config.columns,
                     kind.config.terms, prologue_of(kind).words);
}

std::string name_product(const Variant& variant) {
  const auto kind = variant.signature.as<ProductKind>();
  const std::string epilogue =
      fmt::format("{}_{}", epilogue_of(kind).words, type_name(kind.out_type));
  if (variant.kernel == kSumSplits) return "attnjit_gemm_sum_splits" + epilogue;
  return fmt::format("attnjit_gemm_product_{}{}_{}_x{}{}_{}", kind.a_transposed != 0 ? 't' : 'n',
                     kind.b_transposed != 0 ? 'n' : 't', name_of(kind.type), kind.terms, epilogue,
                     to_string(variant.tile));
}

constexpr KernelSpec kPrologueKernels[] = {
    {"prepare", prepare_source, [](const Variant&) { return Resources{kernels::kHelperThreads}; },
     prepare_blocks}};
constexpr KernelSpec kProductKernels[] = {
    {"product", product_source, product_resources, product_blocks},
    {"sum_splits", product_source,
     [](const Variant& v) { return Resources{kSummingWaves * v.target->family.arch.wave_size}; },
     summing_blocks}};

#define FIELD(Kind, name, kind) {#name, offsetof(Kind, name), Field::kind, #name}
constexpr Field kPrologueFields[] = {
    FIELD(PrepareKind, config.type, kOtherType), FIELD(PrepareKind, config.terms, kChoice),
    FIELD(PrepareKind, config.columns, kChoice), FIELD(PrepareKind, steps, kChoice)};
constexpr Field kProductFields[] = {
    FIELD(ProductKind, type, kOtherType),      FIELD(ProductKind, terms, kChoice),
    FIELD(ProductKind, a_transposed, kChoice), FIELD(ProductKind, b_transposed, kChoice),
    FIELD(ProductKind, out_type, kOtherType),  FIELD(ProductKind, factors, kChoice),
    FIELD(ProductKind, steps, kChoice),        FIELD(ProductKind, size_class, kChoice)};
#undef FIELD

}  // namespace

constexpr Operation kPrologues = {.name = "gemm_prologue",
                                  .kernels = kPrologueKernels,
                                  .fields = kPrologueFields,
                                  .kernel_name = name_prologue};
constexpr Operation kProducts = {.name = "gemm_product",
                                 .kernels = kProductKernels,
                                 .fields = kProductFields,
                                 .kernel_name = name_product};

}  // namespace attnjit::templates::gemm
