#include "templates/projection/projection.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/error.hpp"

namespace attnjit::templates::projection {
namespace {

using namespace kernels::projection;
using kernels::ceil_div;

// Enough for a product to fill a GPU many times over.
constexpr int64_t kPartBytes = 256 << 20;

struct Fields {
  DType dtype;
  int32_t channels, terms;
};
constexpr Field kFields[] = {{"dtype", offsetof(Fields, dtype), Field::kOtherType, "dtype"},
                             {"channels", offsetof(Fields, channels), Field::kChoice, "channels"},
                             {"terms", offsetof(Fields, terms), Field::kChoice, "terms"}};

RowConfig config_of(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  return {static_cast<int>(s.dtype), s.channels, s.terms};
}

enum Kernel : uint8_t { kPack, kOperand };
constexpr KernelSpec kKernels[] = {
    {"pack",
     [](const Variant& v) {
       return Source{.family = wave_family(*v.target),
                     .file = "templates/projection/kernels/pack.hpp",
                     .parameter_bytes = sizeof(PackArgs)};
     },
     [](const Variant&) { return Resources{kernels::kHelperThreads, kSquare * sizeof(float)}; },
     [](const Variant&, Parameter parameter) {
       const auto& args = parameter.as<PackArgs>();
       const int squares = args.depth / kSquare;
       return static_cast<double>(ceil_div(args.rows, kSquare)) * squares;
     }},
    {"operand",
     [](const Variant& v) {
       return row_source(v, "templates/projection/kernels/operand.hpp", config_of(v),
                         sizeof(OperandArgs));
     },
     [](const Variant& v) { return row_resources(v, row_words(config_of(v))); },
     [](const Variant& v, Parameter parameter) {
       const auto& args = parameter.as<OperandArgs>();
       return static_cast<double>(args.lines) * ceil_div(args.padded, block_rows(v));
     }}};

// No call names it. It owns the kernels, so that all operations share them in the cache.
constexpr Operation kSharedKernels = {.name = "projection", .kernels = kKernels, .fields = kFields};

const TileParameter kParameters[] = {{'w', "waves", {2, 4, 8}}, {'t', "tiles", {1}}};

}  // namespace

const TuningSpace kWaves = {kParameters};

int limited_extent(const Extents& extents, std::string_view name, int limit) {
  const int64_t extent = extents[name];
  if (extent <= limit) return static_cast<int>(extent);
  fail(ErrorCode::kUnsupported, "the dimension '{}' has the extent {}, and the limit is {}", name,
       extent, limit);
}

int terms_of(const Problem& problem) {
  return problem.tensors[0].dtype == DType::kF32 && problem.precision == Precision::kFull ? 2 : 1;
}

int64_t part_size(const Problem& problem, int64_t count, int64_t item_bytes) {
  const int64_t most = std::max<int64_t>(std::min(kPartBytes, problem.spare_bytes) / item_bytes, 1);
  return ceil_div(count, ceil_div(count, most));
}

void bind(Plan& plan, Array& member, const Tensor& tensor, int channel_dimensions) {
  if (!tensor) return;
  const auto stride = [&](int from_end) {
    const int d = tensor.rank - channel_dimensions - from_end;
    return d >= 0 ? tensor.strides[d] : 0;
  };
  member = {nullptr, stride(3), stride(2), stride(1), static_cast<int>(tensor.dtype)};
  plan.bind(member.data, tensor);
}

Tensor take_packed(Plan& plan, int64_t outputs, int inputs, int terms) {
  return plan.take(DType::kU8, {ceil_div<int64_t>(outputs, kSquare), group_bytes(inputs, terms)});
}

void pack(const Target& target, Plan& plan, const Layer& layer, int terms, const Tensor& packed,
          const Tensor& bounds) {
  const Tensor& weight = layer.weight;
  auto& args = plan.launch<PackArgs>({&target, {&kSharedKernels}, {}, kPack});
  const auto bind_readable = [&](Array& member, const Tensor& tensor) {
    bind(plan, member, tensor);
    if (!tensor) plan.bind(member.data, weight);
  };
  bind(plan, args.weight, weight);
  bind_readable(args.scale, layer.scale);
  bind_readable(args.shift, layer.shift);
  bind_readable(args.outer_scale, layer.outer_scale);
  bind_readable(args.bias, layer.bias);
  plan.bind(args.packed, packed);
  plan.bind(args.bounds, bounds);
  args.matrix_rows = static_cast<int>(weight.shape[weight.rank - 2]);
  args.rows = args.matrix_rows * static_cast<int>(weight.rank == 3 ? weight.shape[0] : 1);
  args.depth = static_cast<int>(weight.shape[weight.rank - 1]);
  args.period = layer.outer_scale ? static_cast<int>(layer.scale.shape[0]) : args.depth;
  args.terms = terms;
  args.input_unit = layer.input_unit;
}

Tensor take_and_pack(const Target& target, Plan& plan, const Layer& layer, int terms,
                     const Tensor& bounds) {
  const Tensor& weight = layer.weight;
  const int64_t outputs = weight.shape[0] * (weight.rank == 3 ? weight.shape[1] : 1);
  const Tensor packed =
      take_packed(plan, outputs, static_cast<int>(weight.shape[weight.rank - 1]), terms);
  pack(target, plan, layer, terms, packed, bounds);
  return packed;
}

const Family& wave_family(const Target& target) {
  return target.wave_family != nullptr ? *target.wave_family : target.family;
}

Source row_source(const Variant& variant, std::string file, const RowConfig& config,
                  size_t parameter_bytes) {
  const auto [waves, tiles] = variant.tile.as<Tiling>();
  return {
      .family = wave_family(*variant.target),
      .file = std::move(file),
      .configuration = fmt::format(
          "constexpr RowConfig kConfig = {{.type = {}, .channels = {}, .terms = {}, .waves = {}, "
          ".tiles = {}}};\n",
          config.type, config.channels, config.terms, waves, tiles),
      .parameter_bytes = parameter_bytes};
}

// The waves on a compute unit bound the registers: 16 leave each 128 or more, and 8 leave 256.
Resources row_resources(const Variant& variant, int words, int shared_bytes) {
  const int waves = variant.tile.as<Tiling>().waves;
  const int resident = words <= 32 ? 16 : words <= 64 ? 12 : words <= 128 ? 8 : 4;
  return {waves * variant.target->family.arch.wave_size, shared_bytes,
          std::max(resident / waves, 1)};
}

int block_rows(const Variant& variant) {
  const auto [waves, tiles] = variant.tile.as<Tiling>();
  return waves * tiles * variant.target->family.arch.mma_m;
}

// Two lanes share a row, or four share two.
int row_words(const RowConfig& config) {
  return config.channels / (config.type == kernels::kF32 ? 2 : 4);
}

Tensor project_to_operand(const Target& target, Plan& plan, const Projection& projection) {
  const Tensor& rows = projection.rows;
  const Fields fields = {rows.dtype, static_cast<int>(rows.shape[2]), projection.terms};
  auto& args = plan.launch<OperandArgs>(
      {&target, Signature::of(kSharedKernels, fields), Tile::of(kWaves, kUsualTiling), kOperand});
  bind(plan, args.rows, rows, /*channel_dimensions=*/1);
  plan.bind(args.weights, projection.packed);
  plan.bind(args.row_gains, projection.row_gains);
  args.lines = static_cast<int>(rows.shape[0]);
  args.positions = static_cast<int>(rows.shape[1]);
  args.padded = padded_depth(args.positions);
  args.outputs = static_cast<int>(projection.packed.shape[0]) * kSquare;
  args.part_outputs = projection.part_outputs;
  args.gain = projection.gain;
  args.eps = static_cast<float>(projection.eps);
  const Tensor operand =
      plan.take(DType::kF16, {args.outputs / args.part_outputs, rows.shape[0] * args.part_outputs,
                              int64_t{args.padded} * projection.terms});
  plan.bind(args.operand, operand);
  return operand;
}

}  // namespace attnjit::templates::projection
