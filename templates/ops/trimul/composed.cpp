// Triangle multiplication from the GEMM's kernels. The factors are made for some channels at a
// time, and all that lies between two kernels for some rows at a time.
#include "templates/pair/composed.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "templates/ops/trimul/trimul.hpp"

namespace attnjit::templates::trimul {
namespace {

using gemm::Operand;

// A plane is one channel of one entry of the batch. Its rows are padded, and so is their number.
class ComposedLayer {
 public:
  ComposedLayer(const Target& target, const Problem& problem, Plan& plan)
      : target_(target), problem_(problem), plan_(plan) {}

  void plan() {
    composer_.for_each_batch([&](const Part& batch) {
      const int64_t entries = batch.extent(Part::kBatch);
      const Tensor product = plan_.take(DType::kF32, {entries, s_.hidden, n_, padded_});
      const int64_t group_bytes = 2 * entries * kTurn * padded_ * padded_ * 2 * composer_.terms();
      const int64_t most = std::max(problem_.spare_bytes / group_bytes,
                                    kernels::ceil_div(s_.hidden / kTurn, kMostParts)) *
                           kTurn;
      for (int64_t first = 0; first < s_.hidden; first += most) {
        const Plan::Scratch scratch(plan_);
        const Part source = problem_.scalars[kIncoming] != 0 ? batch.turned() : batch;
        const Tensor planes = narrowed(product, 1, first, std::min(most, s_.hidden - first));
        const Operand weights = rows_of(factor_weights_, 4 * first, 4 * planes.shape[1]);
        if (product_units_) {
          multiply_halves(source, weights, planes);
        } else {
          multiply_terms(source, weights, planes);
        }
      }
      composer_.divide(batch, Part::kRows, [&](const Part& part, int64_t first) {
        update(part, narrowed(product, 2, first, part.extent(Part::kRows)));
      });
    });
  }

 private:
  static constexpr int64_t kMostParts = 4;  // of the channels; each normalises x again
  static constexpr int64_t kTurn =
      gemm::kGroup;  // rows of each of the four matrices in factor_weights_

  // Both of these write the planes of the product that the weights' channels give. The rows that
  // pad b are never written, and give columns that are never read.
  void multiply_halves(const Part& batch, Operand weights, const Tensor& product) {
    const Tensor factors =
        plan_.take(DType::kF16, {2 * product.shape[0], product.shape[1], padded_, padded_});
    weights.factors = 2;
    composer_.divide(batch, Part::kRows, [&](const Part& part, int64_t first) {
      const Tensor gated =
          composer_.product(composer_.normalised(part), weights, gemm::Epilogue::kGlu, DType::kF16);
      turn_to_planes(part, gated, narrowed(factors, 2, first, part.extent(Part::kRows)));
    });
    const auto factor = [&](int which) {
      return narrowed(factors, 0, which * product.shape[0], product.shape[0]);
    };
    composer_.planner().multiply({narrowed(factor(0), 2, 0, n_)}, {factor(1)}, product,
                                 {.one_tile = true});
  }

  void multiply_terms(const Part& batch, const Operand& weights, const Tensor& product) {
    const int64_t entries = product.shape[0], channels = product.shape[1],
                  rows = entries * channels * padded_;
    const Operand factors = composer_.take(2 * rows, padded_);
    composer_.divide(batch, Part::kRows, [&](const Part& part, int64_t first) {
      const Tensor planes =
          plan_.take(DType::kF32, {2 * entries, channels, part.extent(Part::kRows), padded_});
      turn_to_planes(part, composer_.product(composer_.normalised(part), weights), planes);
      composer_.planner().prepare_weights(planes, {}, {},
                                          rows_of(as_batch(factors, 2 * entries, channels, padded_),
                                                  first, part.extent(Part::kRows)));
    });
    const auto factor = [&](int which) {
      return as_batch(rows_of(factors, which * rows, rows), entries, channels, padded_);
    };
    // The bias is zeros. Adding it lets all products share a kernel.
    composer_.planner().multiply(rows_of(factor(0), 0, n_), factor(1), product,
                                 {.adds_bias = true, .one_tile = true});
  }

  // `planes` is [2 x batch, channels, rows, padded]: a, and then b. The sums have them in turns,
  // and float32 ones have each followed by its gate.
  void turn_to_planes(const Part& part, const Tensor& sums, const Tensor& planes) {
    const bool has_gates = sums.dtype == DType::kF32;
    const int64_t entries = part.extent(Part::kBatch), rows = part.extent(Part::kRows);
    const int64_t width = sums.shape[1], groups = planes.shape[1] / kTurn,
                  each = has_gates ? 2 * kTurn : kTurn;
    const int64_t entry = planes.strides[0], plane = planes.strides[1];
    const auto values_from = [&](int64_t column) {
      return strided(narrowed(sums, 1, column, kTurn), {{entries, rows * n_ * width},
                                                        {groups, 2 * each},
                                                        {rows, n_ * width},
                                                        {2, each},
                                                        {n_, width},
                                                        {kTurn, 1}});
    };
    Copy copy = {.from = values_from(0),
                 .gate = has_gates ? values_from(kTurn) : Tensor{},
                 .to = strided(planes, {{entries, entry},
                                        {groups, kTurn * plane},
                                        {rows, padded_},
                                        {2, entries * entry},
                                        {padded_, 1},
                                        {kTurn, plane}})};
    if (part.mask) {
      const auto& mask = part.mask.strides;
      copy.factor = strided(
          part.mask,
          {{entries, mask[0]}, {groups, 0}, {rows, mask[1]}, {2, 0}, {n_, mask[2]}, {kTurn, 0}});
    }
    add_turn(target_, plan_, copy);
  }

  // `planes` is the part's rows of the product.
  void update(const Part& part, const Tensor& planes) {
    const Tensor product = plan_.take(DType::kF32, {part.size(), s_.hidden});
    add_turn(
        target_, plan_,
        {.from = transposed(narrowed(planes, 3, 0, n_), 1, 2),
         .factor = product_units_ ? strided(product_units_, {{s_.hidden, 1}, {n_, 0}}) : Tensor{},
         .to = transposed(part.shaped(product), 2, 3)});
    const Tensor gate =
        composer_.product(composer_.normalised(part), gate_weights_, gemm::Epilogue::kSigmoid);
    composer_.write(part, composer_.prepared(product, out_norm_), out_weights_, gate);
  }

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  Fields s_ = plan_.signature.as<Fields>();
  int64_t n_ = problem_.extents["tokens"], padded_ = kernels::ceil_div(n_, kTurn) * kTurn;
  Composer composer_{target_, problem_, plan_, /*square=*/true,
                     2 * s_.channels + (s_.is_full_fp32() ? 6 : 2) * s_.hidden};
  Operand factor_weights_ = composer_.weights({{kAWeight, kAOffset},
                                               {kAGateWeight, kAGateOffset},
                                               {kBWeight, kBOffset},
                                               {kBGateWeight, kBGateOffset}},
                                              Composer::Order::kAlternating);
  Tensor product_units_ = composer_.calibrate(factor_weights_, kGatedFactors, s_.hidden);
  Operand gate_weights_ = composer_.weights({{kGateWeight, kGateOffset}}),
          out_weights_ = composer_.weights({{kOutWeight, kOutOffset}});
  gemm::Prologue out_norm_ = composer_.norm(kOutNormWeight, s_.hidden);
};

}  // namespace

void plan_composed(const Target& target, const Problem& problem, Plan& plan) {
  if (problem.tensors[kFactors] || problem.tensors[kProduct]) {
    fail(ErrorCode::kUnsupported, "factors and product do not serve {}: leave them out",
         to_string(plan.signature));
  }
  ComposedLayer(target, problem, plan).plan();
}

}  // namespace attnjit::templates::trimul
