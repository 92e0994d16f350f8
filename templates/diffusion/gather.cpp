#include "templates/diffusion/gather.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "support/error.hpp"
#include "templates/diffusion/kernels/gather_args.hpp"

namespace attnjit::templates::diffusion::gather {
namespace {

using kernels::diffusion::GatherArgs;
using kernels::diffusion::kGatherChannels;

struct Tiling {
  int waves;  // in a block
};
constexpr TileParameter kParameters[] = {{'w', "waves", {1, 2, 4, 8}}};
constexpr TuningSpace kTuningSpace = {kParameters};

Variant variant_of(const Target& target, const Operation& operation) {
  return {&target, {&operation}, Tile::of(kTuningSpace, Tiling{4})};
}

Resources resources_of(const Variant& variant) {
  return {variant.tile.as<Tiling>().waves * variant.target->family.arch.wave_size};
}

Source source_of(const Variant& variant) {
  return {
      .family = variant.target->family,
      .file = fmt::format("templates/ops/{}/kernels/gather.hpp", variant.signature.operation->name),
      .configuration = fmt::format("constexpr int kThreads = {};\n", resources_of(variant).threads),
      .parameter_bytes = sizeof(GatherArgs)};
}

double block_count(const Variant& variant, Parameter parameter) {
  const auto& args = parameter.as<GatherArgs>();
  const double numbers = 1.0 * args.batch * args.samples * args.out_positions * args.channels;
  return std::ceil(numbers / kGatherChannels / resources_of(variant).threads);
}

// A thread's number and the stride of a position have 32 bits.
void check_size(const Tensor& rows, std::string_view name) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  const double numbers = 1.0 * rows.shape[0] * rows.shape[1] * rows.shape[2] * rows.shape[3];
  if (numbers / kGatherChannels <= kLargest && (rows.shape[2] == 1 || rows.strides[2] < kLargest))
    return;
  fail(ErrorCode::kUnsupported,
       "{} has the shape {}, and its rows are {} apart, which is too large: split or copy it", name,
       shape_of(rows), rows.strides[2]);
}

}  // namespace

constexpr Field kFields[] = {
    size_field("channels", offsetof(Fields, channels), 1 << 20, kGatherChannels)};
constexpr KernelSpec kKernels[] = {{"gather", source_of, resources_of, block_count}};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  if (is_empty(t[kOut])) return;
  auto& args = plan.launch<GatherArgs>(variant_of(target, *problem.operation));
  for (const auto& [role, view] : {std::pair(kX, &args.x), {kAdd, &args.add}, {kOut, &args.out}}) {
    if (!t[role]) continue;
    check_size(t[role], problem.operation->tensors[role].name);
    const auto& strides = t[role].strides;
    plan.bind(*view, {t[role].data, 0, strides[0], strides[1], 0, strides[2], 1}, t[role].source);
  }
  for (const auto& [role, view] : {std::pair(kIndex, &args.index), {kWeights, &args.weights}}) {
    if (t[role])
      plan.bind(*view, {t[role].data, 0, t[role].strides[0], 0, 0, t[role].strides[1], 1},
                t[role].source);
  }
  args.batch = static_cast<int>(t[kOut].shape[0]);
  args.samples = static_cast<int>(t[kOut].shape[1]);
  args.channels = static_cast<int>(t[kOut].shape[3]);
  args.x_positions = static_cast<int>(t[kX].shape[2]);
  args.out_positions = static_cast<int>(t[kOut].shape[2]);
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  return {variant_of(target, *signature.operation)};
}

}  // namespace attnjit::templates::diffusion::gather
