// Attention's bias: a norm and a projection of the pair tensor, for all the blocks that share it.
#include "templates/ops/pair_bias/pair_bias.hpp"

#include "templates/ops/attention/attention.hpp"
#include "templates/ops/pair_bias/kernels/args.hpp"
#include "templates/projection/projection.hpp"

namespace attnjit::templates::pair_bias {
namespace {

using namespace projection;
using kernels::pair_bias::Args;
using enum TensorSpec::Trait;

constexpr int kMaxBlocks = 1024, kMaxHeads = 256, kMaxBatch = 1 << 20;

constexpr TensorSpec kTensors[] = {
    {"z", "batch tokens tokens channels", kAligned},
    {"weight", "blocks heads channels"},
    {"norm_weight", "blocks channels", kOptional | kBroadcast},
    {"norm_bias", "blocks channels", kOptional | kBroadcast},
    {"out", "blocks batch heads tokens tokens", kOutput | kDense, "fp32", "packed_bias"},
    {"packed_bias", "blocks batch 1 heads room", kOutput | kOptional | kDense, "fp32"}};
constexpr ScalarSpec kScalars[] = {kEpsScalar};
constexpr Field kFields[] = {
    dtype_field(offsetof(Fields, dtype)),
    size_field("channels", offsetof(Fields, channels), kMaxChannels, kSquare)};

// Memory sets the pace, so float32 has all of its precision whatever the call asks for.
RowConfig config_of(const Signature& signature) {
  const auto s = signature.as<Fields>();
  return {static_cast<int>(s.dtype), s.channels, s.dtype == DType::kF32 ? 2 : 1};
}

constexpr KernelSpec kKernels[] = {
    {"project",
     [](const Variant& v) {
       return row_source(v, "templates/ops/pair_bias/kernels/project.hpp", config_of(v.signature),
                         sizeof(Args));
     },
     [](const Variant& v) { return row_resources(v, row_words(config_of(v.signature))); },
     [](const Variant& v, Parameter parameter) {
       const auto& args = parameter.as<Args>();
       return static_cast<double>(args.batch) * kernels::ceil_div(args.floats, block_rows(v));
     }}};

void derive_room(const Target& target, const Signature& /*signature*/, Extents& extents) {
  const int tokens = limited_extent(extents, "tokens", kMaxTokens);
  const int matrices =
      limited_extent(extents, "batch", kMaxBatch) * limited_extent(extents, "heads", kMaxHeads);
  extents.set("room", attention::packed_bias_room(target, matrices, tokens, tokens));
}

// [blocks, channels] as the same row for all heads.
Tensor for_all_heads(Tensor tensor) {
  tensor.rank = 3;
  tensor.shape = {tensor.shape[0], 1, tensor.shape[1]};
  tensor.strides = {tensor.strides[0], 0, tensor.strides[1]};
  return tensor;
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  const int blocks = limited_extent(problem.extents, "blocks", kMaxBlocks);
  if (is_empty(t[kZ]) || is_empty(t[kWeight])) return;
  const Layer layer = {t[kWeight], for_all_heads(t[kNormWeight]), for_all_heads(t[kNormBias])};
  const Tensor weights = take_and_pack(target, plan, layer, config_of(plan.signature).terms);

  const Tensor& out = t[kPackedBias] ? t[kPackedBias] : t[kOut];
  const int tokens = static_cast<int>(problem.extents["tokens"]);
  auto& args = plan.launch<Args>({&target, plan.signature, Tile::of(kWaves, kUsualTiling)});
  bind(plan, args.z, t[kZ], /*channel_dimensions=*/1);
  plan.bind(args.weights, weights);
  plan.bind(args.out, out);
  args.block_stride = out.strides[0];
  args.batch = static_cast<int>(problem.extents["batch"]);
  args.tokens = tokens;
  args.heads = static_cast<int>(problem.extents["heads"]);
  args.outputs = blocks * args.heads;
  args.packed = t[kPackedBias] ? 1 : 0;
  args.floats = args.packed == 0 ? tokens * tokens
                                 : kernels::round_up(tokens, target.family.arch.mma_m) *
                                       kernels::round_up(tokens, attention::kStep);
  args.eps = static_cast<float>(problem.scalars[kEps]);
}

}  // namespace

constexpr Operation kOperation = {.name = "pair_bias",
                                  .tensors = kTensors,
                                  .scalars = kScalars,
                                  .kernels = kKernels,
                                  .fields = kFields,
                                  .plan = plan_call,
                                  .derive = derive_room};

}  // namespace attnjit::templates::pair_bias
