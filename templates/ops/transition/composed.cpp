// The transition from the GEMM's kernels, for some positions at a time.
#include "templates/pair/composed.hpp"

#include "templates/ops/transition/transition.hpp"

namespace attnjit::templates::transition {

void plan_composed(const Target& target, const Problem& problem, Plan& plan) {
  const auto s = plan.signature.as<Fields>();
  // One product can then write the next one's operand.
  const bool chains = !s.is_full_fp32() && s.relu == 0 && s.offsets == 0;
  Composer composer(target, problem, plan, /*square=*/false,
                    s.channels + (chains ? s.hidden / 2 : 2 * s.hidden));
  const Composer::Linear a = {kAWeight, kAOffset};
  gemm::Operand up = s.relu != 0 ? composer.weights({a})
                                 : composer.weights({a, {kBWeight}}, Composer::Order::kAlternating);
  up.factors = s.relu != 0 ? 1 : 2;
  const gemm::Operand down =
      composer.weights({{kOutWeight, kOutOffset}}, Composer::Order::kStacked,
                       chains ? composer.calibrate(up, kSwigluFactors, s.hidden) : Tensor{});
  const auto activation = s.relu != 0 ? gemm::Epilogue::kRelu : gemm::Epilogue::kNone;

  const auto hidden_of = [&](const Part& part) {
    const gemm::Operand rows = composer.normalised(part);
    if (!chains) return composer.prepared(composer.product(rows, up, activation));
    const gemm::Operand hidden = composer.take(part.size(), s.hidden);
    composer.planner().multiply_into_operand(rows, up, hidden, /*one_tile=*/true);
    return hidden;
  };
  const auto update = [&](const Part& part, int64_t /*first*/) {
    const gemm::Operand hidden = hidden_of(part);
    // The mask goes into the units of the rows. To take in an offset too, it must be a gate.
    Tensor gate;
    if (s.offsets != 0) {
      gate = plan.take(DType::kF32, {part.size(), s.channels});
      add_scaling(target, plan, {.factor = part.mask, .to = part.shaped(gate)});
    } else if (part.mask) {
      const Tensor units = part.shaped(hidden.units);
      add_scaling(target, plan, {.from = units, .factor = part.mask, .to = units});
    }
    composer.write(part, hidden, down, gate);
  };
  composer.for_each_batch([&](const Part& batch) {
    composer.divide(batch, Part::kRows, [&](const Part& rows, int64_t /*first*/) {
      composer.divide(rows, Part::kPositions, update);
    });
  });
}

}  // namespace attnjit::templates::transition
