// Packs the weights of diffusion's blocks as operands of the GEMM.
#include "support/error.hpp"
#include "templates/diffusion/blocks.hpp"
#include "templates/diffusion/kernels/args.hpp"
#include "templates/gemm/operands.hpp"

namespace attnjit::templates::diffusion {
namespace {

using gemm::Operand;
using gemm::PackedOperand;
using kernels::diffusion::CalibrationArgs;

// Where one block's weights lie in its bytes.
struct Layout {
  explicit Layout(const Fields& s)
      : adalns{int64_t{2} * s.adalns() * s.channels, s.conditioning_channels, s.terms()},
        gates{int64_t{2} * s.channels, s.conditioning_channels, s.terms(), 1, adalns.end()},
        projections{int64_t{4} * s.channels, s.channels, s.terms(), 1, gates.end()},
        out{s.channels, s.channels, s.terms(), 1, projections.end()},
        up{s.hidden, s.channels, s.terms(), s.factors(), out.end()},
        down{s.channels, s.hidden, s.terms(), 1, up.end()},
        one{1, 0, 1, 1, down.end()} {}

  PackedOperand adalns, gates, projections, out, up, down;
  PackedOperand one;  // with a unit and no numbers
};

constexpr KernelSpec kKernels[] = {
    {"calibrate",
     [](const Variant& variant) {
       return Source{.family = variant.target->family,
                     .file = "templates/diffusion/kernels/calibrate.hpp",
                     .parameter_bytes = sizeof(CalibrationArgs)};
     },
     [](const Variant&) { return Resources{kernels::kHelperThreads}; },
     [](const Variant&, Parameter parameter) -> double {
       return parameter.as<CalibrationArgs>().blocks;
     }}};

// No call names it. It owns the kernel, so that both stacks share that in the cache.
constexpr Operation kCalibration = {.name = "diffusion", .kernels = kKernels};

class Packer {
 public:
  Packer(const Target& target, const Problem& problem, Plan& plan)
      : target_(target), problem_(problem), plan_(plan), planner_(target, problem, plan) {}

  // The weight of the conditioning's norm goes into both matrices.
  void pack_adaln(AdaLn adaln, int first_role) {
    const Tensor norm = vector(first_role);
    planner_.prepare_weights(given(first_role + 1), norm, vector(first_role + 2),
                             part(weights_.adalns, adaln));
    planner_.prepare_weights(given(first_role + 3), norm, {}, shift_of(adaln));
  }

  void pack_others(const Tensor& score_units) {
    planner_.prepare_weights(given(kAttentionGate), {}, vector(kAttentionGateBias),
                             part(weights_.gates, 0));
    planner_.prepare_weights(given(kTransitionGate), {}, vector(kTransitionGateBias),
                             part(weights_.gates, 1));
    planner_.prepare_weights(given(kQWeight), {}, vector(kQBias), part(weights_.projections, kQ));
    for (const int which : {kG, kK, kV})
      planner_.prepare_weights(given(kGWeight + which - kG), {}, {},
                               part(weights_.projections, which));
    for (int f = 0; f < s_.factors(); ++f)
      planner_.prepare_weights(given(kSwishWeight + f), {}, {}, weights_.up, f);

    Tensor mixed_units, hidden_units;
    if (s_.terms() == 1 || score_units) {
      mixed_units = plan_.take(DType::kF32, {blocks(), 1, s_.channels});
      hidden_units = plan_.take(DType::kF32, {blocks(), 1, s_.hidden});
      calibrate(transposed(mixed_units, 1, 2), transposed(hidden_units, 1, 2), score_units);
    }
    planner_.prepare_weights(given(kOWeight), mixed_units, {}, weights_.out);
    planner_.prepare_weights(given(kDownWeight),
                             s_.chains_swiglu() || score_units ? hidden_units : Tensor{}, {},
                             weights_.down);
  }

 private:
  int64_t blocks() const { return problem_.extents.batch(); }
  Tensor given(int role) const { return with_blocks(problem_, problem_.tensors[role]); }

  // As [blocks, 1, its length].
  Tensor vector(int role) const {
    Tensor row = given(role);
    row.rank = 3;
    row.shape = {row.shape[0], 1, row.shape[1]};
    row.strides = {row.strides[0], 0, row.strides[1]};
    return row;
  }

  Operand part(const Operand& operand, int number) const {
    return rows_of(operand, int64_t{number} * s_.channels, s_.channels);
  }
  Operand shift_of(AdaLn adaln) const { return part(weights_.adalns, s_.adalns() + adaln); }

  void calibrate(const Tensor& mixed_units, const Tensor& hidden_units, const Tensor& score_units) {
    auto& args = plan_.launch<CalibrationArgs>({&target_, {&kCalibration}});
    const auto bind = [&](auto& member, const Tensor& tensor) {
      gemm::bind(plan_, member, tensor);
    };
    bind(args.query_shift_units, shift_of(kBeforeAttention).units);
    bind(args.key_shift_units, shift_of(s_.key_norm != 0 ? kBeforeKeys : kBeforeAttention).units);
    bind(args.q_units, part(weights_.projections, kQ).units);
    bind(args.q_bias, part(weights_.projections, kQ).bias);
    bind(args.k_units, part(weights_.projections, kK).units);
    bind(args.v_units, part(weights_.projections, kV).units);
    bind(args.up_units, weights_.up.units);
    bind(args.mixed_units, mixed_units);
    bind(args.hidden_units, hidden_units);
    bind(args.one, weights_.one);
    bind(args.score_unit, score_units);
    args.channels = s_.channels;
    args.conditioning_channels = s_.conditioning_channels;
    args.hidden = s_.hidden;
    args.factors = s_.factors();
    args.blocks = static_cast<int>(blocks());
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  gemm::Planner planner_;
  Fields s_ = plan_.signature.as<Fields>();
  Weights weights_{s_, given(kPacked)};
};

}  // namespace

Weights::Weights(const Fields& s, const Tensor& packed) {
  const Layout layout(s);
  adalns = layout.adalns.in(packed);
  gates = layout.gates.in(packed);
  projections = layout.projections.in(packed);
  out = layout.out.in(packed);
  up = layout.up.in(packed);
  down = layout.down.in(packed);
  one = layout.one.in(packed).units;
}

int64_t block_bytes(const Fields& s) { return Layout(s).one.end(); }

void derive_bytes(const Target& /*target*/, const Signature& signature, Extents& extents) {
  extents.set("bytes", block_bytes(signature.as<Fields>()));
}

void pack_blocks(const Target& target, const Problem& problem, Plan& plan, int key_adaln,
                 const Tensor& score_units) {
  const auto s = plan.signature.as<Fields>();
  if ((s.second_up != 0) != static_cast<bool>(problem.tensors[kSecondUpWeight]))
    fail(ErrorCode::kInvalidArgument,
         "second_up must be 1 with second_up_weight, and 0 without it");
  Packer packer(target, problem, plan);
  packer.pack_adaln(kBeforeAttention, kAttentionNorm);
  packer.pack_adaln(kBeforeTransition, kTransitionNorm);
  if (s.key_norm != 0) packer.pack_adaln(kBeforeKeys, key_adaln);
  packer.pack_others(score_units);
}

Tensor packed_blocks(const Target& target, const Problem& problem, Plan& plan) {
  if (problem.extents.batch() == 0) fail(ErrorCode::kInvalidArgument, "the stack has no block");
  return with_blocks(problem, plan.packed(target, problem, kPacked));
}

Tensor with_blocks(const Problem& problem, const Tensor& tensor) {
  const size_t leading = problem.extents.batch_shape().size();
  if (leading > 1) {
    fail(ErrorCode::kInvalidArgument,
         "the weights have {} leading dimensions, but may have only one, for the blocks", leading);
  }
  if (leading == 1 || !tensor) return tensor;
  Tensor one = tensor;
  std::copy_n(tensor.shape.begin(), tensor.rank, one.shape.begin() + 1);
  std::copy_n(tensor.strides.begin(), tensor.rank, one.strides.begin() + 1);
  one.shape[0] = 1;
  one.strides[0] = 0;
  ++one.rank;
  return one;
}

}  // namespace attnjit::templates::diffusion
