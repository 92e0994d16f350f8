// The single representation's part of a Pairformer block: gated attention with a bias from the pair
// tensor, and a transition, each added to s. It has no kernel of its own. It is one call because a
// small job's time is the host's.
#include "templates/ops/single_block/single_block.hpp"

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"
#include "templates/ops/pair_bias/pair_bias.hpp"
#include "templates/pair/composed.hpp"
#include "templates/projection/projection.hpp"

namespace attnjit::templates::single_block {
namespace {

using gemm::Operand;
using pair::strided;
using enum TensorSpec::Trait;

enum Role : uint8_t {
  kS,
  kZ,
  kMask,
  kOut,
  kAttentionNorm,
  kAttentionNormBias,
  kZNorm,
  kZNormBias,
  kZWeight,
  kQBias,
  kQWeight,
  kKWeight,
  kVWeight,
  kGateWeight,
  kOWeight,
  kTransitionNorm,
  kTransitionNormBias,
  kAWeight,
  kBWeight,
  kDownWeight
};
constexpr std::string_view kSingle = "batch tokens channels";
constexpr TensorSpec weight(std::string_view name, std::string_view shape) {
  return {name, shape, kDense, "fp32"};
}
constexpr TensorSpec kTensors[] = {
    {"s", kSingle, kDense, "fp32"},
    {"z", "batch tokens tokens z_channels", kAligned},
    {"mask", "batch tokens", kOptional | kBroadcast, "mask"},
    {.name = "out", .shape = kSingle, .traits = kOutput | kDense, .dtype = "s", .in_place_of = "s"},
    weight("attention_norm_weight", "channels"),
    weight("attention_norm_bias", "channels"),
    {"z_norm_weight", "z_channels", kOptional},
    {"z_norm_bias", "z_channels", kOptional},
    {"z_weight", "heads z_channels"},
    {"q_bias", "channels", kOptional},
    weight("q_weight", "channels channels"),
    weight("k_weight", "channels channels"),
    weight("v_weight", "channels channels"),
    weight("gate_weight", "channels channels"),
    weight("o_weight", "channels channels"),
    weight("transition_norm_weight", "channels"),
    weight("transition_norm_bias", "channels"),
    weight("a_weight", "hidden channels"),
    weight("b_weight", "hidden channels"),
    weight("down_weight", "channels hidden")};

// `eps` is of all three norms, and a key scores inf * (mask - 1).
enum Scalar : uint8_t { kEps, kInf, kMasksTransition };
constexpr ScalarSpec kScalars[] = {projection::kEpsScalar,
                                   {"inf", ScalarSpec::kReal, 1e9, 1, 1e30},
                                   {"masks_transition", ScalarSpec::kFlag}};

constexpr Field kFields[] = {
    precision_field(offsetof(Fields, precision)),
    size_field("channels", offsetof(Fields, channels), 4096, gemm::kGroup),
    size_field("heads", offsetof(Fields, heads), 256),
    size_field("hidden", offsetof(Fields, hidden), 16384, gemm::kGroup),
    size_field("z_channels", offsetof(Fields, z_channels), projection::kMaxChannels,
               projection::kSquare),
    length_field("tokens", offsetof(Fields, tokens), projection::kMaxTokens),
    {.name = "z", .offset = offsetof(Fields, z), .kind = Field::kOtherType, .label = "z"}};

void check_fields(const Signature& signature) {
  const auto s = signature.as<Fields>();
  if (s.channels % (8 * s.heads) == 0 && s.channels / s.heads <= attention::kMaxHeadDim) return;
  fail(ErrorCode::kUnsupported,
       "{} channels in {} heads give no head dim that is a multiple of 8, and at most {}",
       s.channels, s.heads, attention::kMaxHeadDim);
}

// Every product adds a bias, if only of zeros, and so has the kernels of `gemm`'s own.
class Planner {
 public:
  Planner(const Target& target, const Problem& problem, Plan& plan)
      : target_(target), problem_(problem), plan_(plan), products_(target, problem, plan) {}

  void attend() {
    const Plan::Scratch scratch(plan_);
    const int64_t width = s_.channels;
    const gemm::PackedOperand layout = {4 * width, width, terms_};
    const Operand weights = layout.in(plan_.take(DType::kU8, {layout.end()}));
    for (int i = 0; i < 4; ++i) {
      products_.prepare_weights(given(kQWeight + i), {}, i == 0 ? given(kQBias) : Tensor{},
                                rows_of(weights, i * width, width));
    }
    const Tensor projections = plan_.take(DType::kF32, {rows(), 4 * width});
    const Tensor mixed = plan_.take(DType::kF32, {rows(), width});
    products_.multiply(normalised(kS, kAttentionNorm), weights, projections, {.adds_bias = true});

    Problem call{.operation = &attention::kOperation,
                 .precision = terms_ == 1 ? Precision::kTF32 : Precision::kFull,
                 .compute_units = problem_.compute_units};
    for (int i = 0;
         const int role : {attention::kQ, attention::kK, attention::kV, attention::kGate})
      call.tensors[role] = by_heads(narrowed(projections, 1, width * i++, width));
    call.tensors[attention::kOut] = by_heads(mixed);
    call.tensors[attention::kPackedBias] = packed_bias();
    call.tensors[attention::kMask] = key_mask();
    plan_.call(target_, call);
    add_update(prepared(mixed), kOWeight, kS);
  }

  void transform() {
    const Operand weights = products_.take_weights({given(kAWeight), given(kBWeight)}, {}, terms_);
    const Tensor wide = plan_.take(DType::kF32, {rows(), s_.hidden});
    products_.multiply(normalised(kOut, kTransitionNorm), weights, wide, {.adds_bias = true});
    const Operand hidden = prepared(wide);
    if (given(kMask) && problem_.scalars[kMasksTransition] != 0) {
      const Tensor units = strided(hidden.units, {{batch_, s_.tokens}, {s_.tokens, 1}});
      pair::add_scaling(target_, plan_, {.from = units, .factor = given(kMask), .to = units});
    }
    add_update(hidden, kDownWeight, kOut);
  }

 private:
  const Tensor& given(int role) const { return problem_.tensors[role]; }
  int64_t rows() const { return batch_ * s_.tokens; }
  Tensor as_rows(int role) const {
    return reinterpreted(given(role), 0, DType::kF32, {rows(), s_.channels});
  }

  Tensor by_heads(const Tensor& t) const {
    const int64_t token = t.strides[0], dim = s_.channels / s_.heads;
    return strided(
        t, {{batch_, token * s_.tokens}, {1, 0}, {s_.heads, dim}, {s_.tokens, token}, {dim, 1}});
  }

  Operand prepared(const Tensor& source, const gemm::Prologue& prologue = {}) {
    const Operand operand = products_.take(source, terms_);
    products_.prepare(source, prologue, operand);
    return operand;
  }

  Operand normalised(int role, int norm) {
    return prepared(as_rows(role), {true, problem_.scalars[kEps], given(norm), given(norm + 1)});
  }

  void add_update(const Operand& rows, int weight_role, int residual_role) {
    products_.multiply(rows, products_.take_weights({given(weight_role)}, {}, terms_),
                       as_rows(kOut), {.adds_bias = true, .residual = as_rows(residual_role)});
  }

  Tensor packed_bias() {
    const Tensor& weight = given(kZWeight);
    const int64_t room =
        attention::packed_bias_room(target_, batch_ * s_.heads, s_.tokens, s_.tokens);
    Problem call{.operation = &pair_bias::kOperation, .compute_units = problem_.compute_units};
    call.tensors[pair_bias::kZ] = given(kZ);
    call.tensors[pair_bias::kWeight] = strided(
        weight, {{1, 0}, {s_.heads, weight.strides[0]}, {s_.z_channels, weight.strides[1]}});
    call.tensors[pair_bias::kNormWeight] = given(kZNorm);
    call.tensors[pair_bias::kNormBias] = given(kZNormBias);
    call.tensors[pair_bias::kPackedBias] = plan_.take(DType::kF32, {1, batch_, 1, s_.heads, room});
    call.scalars[pair_bias::kEps] = problem_.scalars[kEps];
    plan_.call(target_, call);
    return selected(call.tensors[pair_bias::kPackedBias], 0, 0);
  }

  Tensor key_mask() {
    if (!given(kMask)) return {};
    const Tensor scores = plan_.take(DType::kF32, {batch_, s_.tokens});
    pair::add_scaling(
        target_, plan_,
        {.factor = given(kMask), .to = scores, .offset = -1, .gain = problem_.scalars[kInf]});
    return strided(scores, {{batch_, s_.tokens}, {1, 0}, {1, 0}, {1, 0}, {s_.tokens, 1}});
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  gemm::Planner products_;
  Fields s_ = plan_.signature.as<Fields>();
  int terms_ = gemm::terms_for(s_.precision);
  int64_t batch_ = problem_.extents["batch"];
};

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  if (is_empty(problem.tensors[kS])) return;
  Planner planner(target, problem, plan);
  planner.attend();
  planner.transform();
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  auto s = signature.as<Fields>();
  if (s.z == DType::kNone) s.z = DType::kF32;
  const Problem example =
      example_call(target, Signature::of(*signature.operation, s), {}, {"mask"});
  return gemm::with_every_tile(planned_variants(target, signature, example));
}

// A model whose pair tensor has 16 bits asks for no more of its products.
std::vector<Signature> calls_of_model(const Signature& signature, bool /*backward*/) {
  auto s = signature.as<Fields>();
  if (s.z != DType::kF32) s.precision = Precision::kTF32;
  return {Signature::of(*signature.operation, s)};
}

}  // namespace

extern constexpr Operation kOperation = {.name = "single_block",
                                         .tensors = kTensors,
                                         .scalars = kScalars,
                                         .fields = kFields,
                                         .plan = plan_call,
                                         .validate = check_fields,
                                         .variants = all_variants,
                                         .model_calls = calls_of_model};

}  // namespace attnjit::templates::single_block
