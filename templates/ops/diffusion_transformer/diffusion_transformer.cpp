// A stack of diffusion's blocks in which every token attends to every other, with a pair bias.
#include <algorithm>

#include "support/error.hpp"
#include "templates/diffusion/blocks.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::diffusion_transformer {
namespace {

using namespace diffusion;
using enum TensorSpec::Trait;

enum OwnRole : uint8_t { kBias = kOwnRoles, kPackedBias, kMask };
constexpr std::string_view kStream = "batch samples tokens channels";
constexpr TensorSpec kTensors[] = {
    {"x", kStream, kDense, "fp32"},
    {.name = "out", .shape = kStream, .traits = kDense | kOutput, .dtype = "x", .in_place_of = "x"},
    {"conditioning", "batch noise_levels tokens conditioning_channels", kDense, "x"},
    DIFFUSION_WEIGHTS,
    {"bias", "... batch 1 heads tokens tokens", 0, "fp32", "packed_bias"},
    {"packed_bias", "... batch 1 heads room", kOptional | kDense, "fp32"},
    {"mask", "batch tokens", kOptional, "mask"}};
constexpr ScalarSpec kScalars[] = {DIFFUSION_SCALARS};
constexpr Field kFields[] = {
    DIFFUSION_FIELDS, size_field("heads", offsetof(Fields, heads), attention::kMaxHeads),
    length_field("tokens", offsetof(Fields, tokens), attention::kMaxLength)};

// One product makes the modulation of as many blocks as fit in this.
constexpr int64_t kModulationBytes = 128 << 20;

void check_fields(const Signature& signature) {
  const auto s = signature.as<Fields>();
  if (s.channels % (8 * s.heads) == 0 && s.channels / s.heads <= attention::kMaxHeadDim) return;
  fail(ErrorCode::kUnsupported,
       "{} channels in {} heads give no head dim that is a multiple of 8, and at most {}",
       s.channels, s.heads, attention::kMaxHeadDim);
}

// Attention's call on the stream's projections, without its bias.
Problem attention_of(const Problem& problem, const Fields& s, const Stream& stream) {
  const int64_t batch = problem.extents["batch"], samples = problem.extents["samples"];
  const auto by_heads = [&](Tensor t) {
    const int64_t token = t.strides[0], dim = s.channels / s.heads;
    t.rank = 5;
    t.shape = {batch, samples, s.heads, s.tokens, dim};
    t.strides = {token * s.tokens * samples, token * s.tokens, dim, token, 1};
    return t;
  };
  Problem call{.operation = &attention::kOperation, .compute_units = problem.compute_units};
  call.tensors[attention::kQ] = by_heads(stream.projection(kQ));
  call.tensors[attention::kK] = by_heads(stream.projection(kK));
  call.tensors[attention::kV] = by_heads(stream.projection(kV));
  call.tensors[attention::kGate] = by_heads(stream.projection(kG));
  call.tensors[attention::kOut] = by_heads(stream.mixed());
  if (Tensor mask = problem.tensors[kMask]) {
    mask.rank = 5;
    mask.shape = {batch, 1, 1, 1, s.tokens};
    mask.strides = {mask.strides[0], 0, 0, 0, mask.strides[1]};
    call.tensors[attention::kMask] = mask;
  }
  return call;
}

// Adds each block's attention. With packed biases, only the first packs the mask.
class Attender {
 public:
  Attender(const Target& target, const Problem& problem, Plan& plan, const Problem& call)
      : target_(target), problem_(problem), plan_(plan), call_(call) {}

  void attend(int64_t block) {
    const auto of_block = [&](int role) {
      return selected(with_blocks(problem_, problem_.tensors[role]), 0, block);
    };
    if (problem_.tensors[kBias]) {
      const Plan::Scratch scratch(plan_);
      call_.tensors[attention::kBias] = of_block(kBias);
      plan_.call(target_, call_);
    } else if (block == 0) {
      call_.tensors[attention::kPackedBias] = of_block(kPackedBias);
      plan_.call(target_, call_);
      first_forward_ = plan_.variants().size() - 1;
    } else {
      attention::repeat_forward(plan_, first_forward_, of_block(kPackedBias));
    }
  }

 private:
  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  Problem call_;
  size_t first_forward_ = 0;
};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  const auto s = plan.signature.as<Fields>();
  const int64_t samples = problem.extents["samples"], levels = problem.extents["noise_levels"];
  if (levels != 1 && levels != samples) {
    fail(ErrorCode::kInvalidArgument,
         "conditioning is for {} samples, but must be for 1 or for all {} of x", levels, samples);
  }
  if (is_empty(t[kX])) return;
  const Tensor packed = packed_blocks(target, problem, plan),
               conditioning = as_rows(t[kConditioning]);
  const int64_t blocks = packed.shape[0], rows = conditioning.shape[0];
  const int64_t room = std::min(kModulationBytes, problem.spare_bytes);
  const int64_t together =
      std::clamp<int64_t>(room / (rows * modulation_columns(s) * 4), 1, blocks);
  const Tensor modulation = plan.take(DType::kF32, {together, rows, modulation_columns(s)});

  gemm::Planner planner(target, problem, plan);
  const Modulator modulator(planner, s, conditioning, problem.scalars[kEps]);
  Stream stream(planner, plan, s, as_rows(t[kX]), as_rows(t[kOut]),
                {static_cast<int>(samples / levels), s.tokens}, problem.scalars[kEps]);
  Attender attender(target, problem, plan, attention_of(problem, s, stream));
  for (int64_t block = 0; block < blocks; ++block) {
    if (block % together == 0) {
      const int64_t count = std::min(together, blocks - block);
      modulator.modulate({s, narrowed(packed, 0, block, count)}, narrowed(modulation, 0, 0, count));
    }
    const Weights weights(s, narrowed(packed, 0, block, 1));
    const Tensor own = selected(modulation, 0, block % together);
    stream.project(weights, own, kBeforeAttention, kQ, kV);
    attender.attend(block);
    stream.finish(weights, own);
  }
}

Problem example_of(const Target& target, const Signature& signature, int samples) {
  const Extents extents = {{"samples", samples}};
  if (signature.as<Fields>().second_up == 0) return example_call(target, signature, extents);
  return example_call(target, signature, extents, {"second_up_weight"});
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  std::vector<Variant> all;
  for (const int samples : {1, attention::kManyRows}) {
    std::ranges::copy(planned_variants(target, signature, example_of(target, signature, samples)),
                      std::back_inserter(all));
  }
  return gemm::with_every_tile(all);
}

constexpr auto kPackingTensors = packing_tensors(kTensors, "packed");
constexpr Operation kPacking = {.name = "pack_diffusion_transformer",
                                .tensors = kPackingTensors,
                                .scalars = kScalars,
                                .fields = std::span(kFields).first(std::size(kFields) - 2),
                                .plan = [](const Target& target, const Problem& problem,
                                           Plan& plan) { pack_blocks(target, problem, plan); },
                                .derive = derive_bytes,
                                .variants =
                                    [](const Target& target, const Signature& signature) {
                                      return planned_variants(target, signature,
                                                              example_of(target, signature, 1));
                                    }};

}  // namespace

extern constexpr Operation kOperation = {.name = "diffusion_transformer",
                                         .tensors = kTensors,
                                         .scalars = kScalars,
                                         .fields = kFields,
                                         .plan = plan_call,
                                         .packing = &kPacking,
                                         .derive = derive_bytes,
                                         .validate = check_fields,
                                         .variants = all_variants};

}  // namespace attnjit::templates::diffusion_transformer
