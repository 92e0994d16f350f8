// out = gain * (x * weight + bias). The example of an operation: see
// docs/internals/architecture.md.
#include <fmt/format.h>

#include <cmath>

#include "templates/operation.hpp"
#include "templates/ops/channel_affine/kernels/args.hpp"

namespace attnjit::templates::channel_affine {
namespace {

using namespace kernels::channel_affine;
using enum TensorSpec::Trait;

enum Role : uint8_t { kX, kWeight, kBias, kOut };
constexpr TensorSpec kTensors[] = {{"x", "... channels", kDense, "fp32"},
                                   {"weight", "channels", kDense, "x"},
                                   {"bias", "channels", kDense | kOptional, "x"},
                                   {.name = "out",
                                    .shape = "... channels",
                                    .traits = kDense | kOutput,
                                    .dtype = "x",
                                    .in_place_of = "x"}};

enum Scalar : uint8_t { kGain };
constexpr ScalarSpec kScalars[] = {{"gain", ScalarSpec::kReal, /*usual=*/1}};

// What the kernel is compiled for.
struct Fields {
  int32_t channels;
};
constexpr Field kFields[] = {size_field("channels", offsetof(Fields, channels), 4096)};

constexpr TileParameter kParameters[] = {{'w', "waves", {2, 4}}, {'i', "items", {1, 4}}};
constexpr TuningSpace kTuningSpace = {kParameters};

Source source_of(const Variant& variant) {
  const auto [waves, items] = variant.tile.as<Tiling>();
  return {.family = variant.target->family,
          .file = "templates/ops/channel_affine/kernels/apply.hpp",
          .configuration =
              fmt::format("constexpr int kChannels = {};\nconstexpr Tiling kTiling = {{{}, {}}};\n",
                          variant.signature.as<Fields>().channels, waves, items),
          .parameter_bytes = sizeof(Args)};
}

Resources resources_of(const Variant& variant) {
  return {.threads = variant.tile.as<Tiling>().waves * variant.target->family.arch.wave_size};
}

double block_count(const Variant& variant, Parameter parameter) {
  const int per_block = resources_of(variant).threads * variant.tile.as<Tiling>().items;
  return std::ceil(static_cast<double>(parameter.as<Args>().elements) / per_block);
}

constexpr KernelSpec kKernels[] = {{"apply", source_of, resources_of, block_count}};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const Tile tile = Tile::of(kTuningSpace, Tiling{.waves = 4, .items = 4});
  Args& args = plan.launch<Args>({&target, plan.signature, tile, /*kernel=*/0});
  plan.bind(args.x, problem.tensors[kX]);
  plan.bind(args.weight, problem.tensors[kWeight]);
  plan.bind(args.bias, problem.tensors[kBias]);
  plan.bind(args.out, problem.tensors[kOut]);
  args.elements = problem.extents.batch() * problem.extents["channels"];
  args.gain = static_cast<float>(problem.scalars[kGain]);
}

}  // namespace

extern constexpr Operation kOperation = {.name = "channel_affine",
                                         .tensors = kTensors,
                                         .scalars = kScalars,
                                         .kernels = kKernels,
                                         .fields = kFields,
                                         .plan = plan_call};

}  // namespace attnjit::templates::channel_affine
