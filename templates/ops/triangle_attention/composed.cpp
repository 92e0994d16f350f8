// Triangle attention from the GEMM's kernels and a call of attention, for some rows at a
// time. The bias needs all rows, so it has a pass of its own.
#include "templates/pair/composed.hpp"

#include "templates/ops/attention/attention.hpp"
#include "templates/ops/triangle_attention/triangle_attention.hpp"

namespace attnjit::templates::triangle_attention {
namespace {

using gemm::Operand;

class ComposedLayer {
 public:
  ComposedLayer(const Target& target, const Problem& problem, Plan& plan)
      : target_(target), problem_(problem), plan_(plan) {}

  void plan() {
    composer_.for_each_batch([&](const Part& given) {
      const Part batch = problem_.scalars[kEnding] != 0 ? given.turned() : given;
      const Tensor bias = plan_.take(DType::kF32, {batch.extent(Part::kBatch), s_.heads, n_, n_});
      composer_.divide(batch, Part::kRows, [&](const Part& part, int64_t first) {
        write_bias(part, narrowed(bias, 2, first, part.extent(Part::kRows)));
      });
      composer_.divide(batch, Part::kRows, [&](const Part& part, int64_t /*first*/) {
        const Tensor mixed =
            attend(part, problem_.scalars[kTransposeBias] != 0 ? transposed(bias, 2, 3) : bias);
        composer_.write(part,
                        mixed_units_ ? composer_.as_operand(mixed) : composer_.prepared(mixed),
                        out_weights_);
      });
    });
  }

 private:
  // `bias` is [batch, heads, rows, positions].
  void write_bias(const Part& part, const Tensor& bias) {
    const Tensor sums = part.shaped(composer_.product(composer_.normalised(part), bias_weights_));
    add_turn(
        target_, plan_,
        {.from = narrowed(sums, 3, 0, s_.heads), .to = transposed(transposed(bias, 1, 2), 2, 3)});
  }

  // Gives the gated result, with a row for each position.
  Tensor attend(const Part& part, const Tensor& bias) {
    const int64_t entries = part.extent(Part::kBatch), rows = part.extent(Part::kRows);
    const DType dtype = composer_.calibrated_type();
    const Tensor mixed = plan_.take(dtype, {part.size(), s_.width()});
    const Plan::Scratch scratch(plan_);
    const Tensor projections =
        composer_.product(composer_.normalised(part), projection_weights_,
                          mixed_units_ ? gemm::Epilogue::kSaturate : gemm::Epilogue::kNone, dtype);
    const auto by_heads = [&](const Tensor& flat, int64_t which) {
      const int64_t position = flat.strides[0];
      return strided(narrowed(flat, 1, which * s_.width(), s_.width()),
                     {{entries, rows * n_ * position},
                      {rows, n_ * position},
                      {s_.heads, s_.head_dim},
                      {n_, position},
                      {s_.head_dim, 1}});
    };
    const Tensor key_mask = plan_.take(DType::kF32, {part.size(), 1});
    add_scaling(target_, plan_,
                {.factor = part.mask,
                 .to = part.shaped(key_mask),
                 .offset = -1,
                 .gain = problem_.scalars[kInf]});

    Problem call{.operation = &attention::kOperation, .compute_units = problem_.compute_units};
    for (int which = 0;
         const int role : {attention::kQ, attention::kK, attention::kV, attention::kGate})
      call.tensors[role] = by_heads(projections, which++);
    call.tensors[attention::kOut] = by_heads(mixed, 0);
    call.tensors[attention::kBias] = strided(bias, {{entries, bias.strides[0]},
                                                    {1, 0},
                                                    {s_.heads, bias.strides[1]},
                                                    {n_, bias.strides[2]},
                                                    {n_, bias.strides[3]}});
    call.tensors[attention::kMask] =
        strided(key_mask, {{entries, rows * n_}, {rows, n_}, {1, 0}, {1, 0}, {n_, 1}});
    plan_.call(target_, call);
    return mixed;
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  Fields s_ = plan_.signature.as<Fields>();
  int64_t n_ = s_.tokens;
  Composer composer_{target_, problem_, plan_, /*square=*/true,
                     (s_.channels + 5 * s_.width()) / (s_.is_full_fp32() ? 1 : 2)};
  Operand projection_weights_ =
      composer_.weights({{kQWeight}, {kKWeight}, {kVWeight}, {kGateWeight, kGateOffset}});
  Tensor mixed_units_ = composer_.calibrate(projection_weights_, kProjections, s_.width());
  Operand bias_weights_ = composer_.weights({{kBiasWeight}}),
          out_weights_ = composer_.weights({{kOutWeight, kOutOffset}}, Composer::Order::kStacked,
                                           mixed_units_);
};

}  // namespace

void plan_composed(const Target& target, const Problem& problem, Plan& plan) {
  ComposedLayer(target, problem, plan).plan();
}

}  // namespace attnjit::templates::triangle_attention
