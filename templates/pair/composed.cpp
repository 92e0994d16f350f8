#include "templates/pair/composed.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace attnjit::templates::pair {
namespace {

using gemm::kGroup;
using gemm::Operand;
using kernels::ceil_div;

// A part takes this much of the workspace, unless there would then be more parts than this.
constexpr int64_t kPartBytes = 256 << 20, kMostParts = 128;

// However short memory is, so that a part fills a tile.
constexpr int64_t kLeastPartSize = 512;

template <typename Change>
Part changed(Part part, Change change) {
  for (Tensor* tensor : {&part.x, &part.mask, &part.out}) {
    if (*tensor) *tensor = change(*tensor);
  }
  return part;
}

// The last two dimensions of a tensor, with the first of them divided into three.
Tensor unflattened(const Tensor& flat, int64_t outers, int64_t inners, int64_t rows) {
  if (!flat) return flat;
  const int64_t stride = flat.shape[flat.rank - 1];
  return strided(
      flat,
      {{outers, inners * rows * stride}, {inners, rows * stride}, {rows, stride}, {stride, 1}});
}

}  // namespace

Operand as_batch(const Operand& flat, int64_t outers, int64_t inners, int64_t rows) {
  Operand batch = flat;
  for (Tensor* tensor : {&batch.numbers, &batch.units, &batch.bias})
    *tensor = unflattened(*tensor, outers, inners, rows);
  return batch;
}

Part Part::turned() const {
  return changed(*this, [](const Tensor& tensor) { return transposed(tensor, kRows, kPositions); });
}

Tensor Part::shaped(const Tensor& flat) const {
  return unflattened(flat, extent(kBatch), extent(kRows), extent(kPositions));
}

Operand Part::shaped(const Operand& flat) const {
  return as_batch(flat, extent(kBatch), extent(kRows), extent(kPositions));
}

Composer::Composer(const Target& target, const Problem& problem, Plan& plan, bool square,
                   int position_floats)
    : target_(target),
      problem_(problem),
      plan_(plan),
      planner_(target, problem, plan),
      layout_(lay_out(problem, square)) {
  const auto s = plan.signature.as<Fields>();
  if (problem.tensors[kPackedWeights]) {
    fail(ErrorCode::kUnsupported, "packed_weights do not serve {}: give the weights themselves",
         to_string(plan.signature));
  }
  terms_ = s.is_full_fp32() ? 2 : 1;
  const int64_t size = int64_t{layout_.outers} * layout_.inners * layout_.rows * layout_.length;
  part_size_ = std::max({std::min(kPartBytes, problem.spare_bytes) / 4 / position_floats,
                         size / kMostParts, kLeastPartSize});
  first_norm_ = norm(kNormWeight, s.channels);
  first_norm_.rms = s.rms != 0;
  if (problem.scalars[kResidual] != 0) return;
  zeros_ = vector({}, s.channels, 0);
  zeros_.dtype = s.dtype;
}

void Composer::for_each_batch(const std::function<void(const Part&)>& visit) {
  const auto& t = problem_.tensors;
  const auto positions_of = [&](int role, const View& view, int outer) {
    if (!t[role]) return t[role];
    const Tensor all = strided(t[role], {{layout_.outers, view.outer},
                                         {layout_.inners, view.inner},
                                         {layout_.rows, view.row},
                                         {layout_.length, view.position},
                                         {problem_.extents["channels"], role == kMask ? 0 : 1}});
    return selected(all, 0, outer);
  };
  for (int outer = 0; outer < layout_.outers; ++outer) {
    const Part whole = {positions_of(kX, layout_.x, outer),
                        positions_of(kMask, layout_.mask, outer),
                        positions_of(kOut, layout_.out, outer)};
    divide(whole, Part::kBatch, [&](const Part& part, int64_t /*first*/) { visit(part); });
  }
}

void Composer::divide(const Part& whole, Part::Axis axis,
                      const std::function<void(const Part&, int64_t)>& visit) {
  const int64_t extent = whole.extent(axis);
  const int64_t parts =
      ceil_div(extent, std::max<int64_t>(part_size_ / (whole.size() / extent), 1));
  for (int64_t i = 0; i < parts; ++i) {
    const int64_t first = extent * i / parts, count = extent * (i + 1) / parts - first;
    const Plan::Scratch scratch(plan_);
    visit(
        changed(whole, [&](const Tensor& tensor) { return narrowed(tensor, axis, first, count); }),
        first);
  }
}

Operand Composer::take(int64_t rows, int64_t depth) {
  const gemm::PackedOperand layout = {rows, depth, terms_};
  return layout.in(plan_.take(DType::kU8, {layout.end()}));
}

// Dense copies in float32 come first, so that no kernel depends on the weights' types and strides.
Operand Composer::weights(std::initializer_list<Linear> linears, Order order,
                          const Tensor& input_units) {
  const Tensor& like = problem_.tensors[linears.begin()->weight];
  const int64_t count = std::ssize(linears), each = like.shape[0], depth = like.shape[1];
  const int64_t rows = ceil_div<int64_t>(count * each, kGroup) * kGroup;
  const int64_t turn = order == Order::kAlternating ? kGroup : each;
  const auto copy = [&](const Tensor& from, const Tensor& to, int64_t number) {
    const int64_t width = to.shape[1], down = from.strides[0];
    add_scaling(target_, plan_,
                {.factor = strided(from, {{each / turn, turn * down},
                                          {turn, down},
                                          {width, from.strides[from.rank - 1]}}),
                 .to = strided(narrowed(to, 0, turn * number, turn),
                               {{each / turn, count * turn * width}, {turn, width}, {width, 1}})});
  };

  const Operand operand = take(rows, depth);
  const Plan::Scratch scratch(plan_);
  const Tensor matrices = plan_.take(DType::kF32, {rows, depth});
  if (rows != count * each) add_scaling(target_, plan_, {.to = matrices, .gain = 0});
  Tensor offsets;
  for (int64_t number = 0; const Linear& linear : linears) {
    copy(problem_.tensors[linear.weight], matrices, number);
    if (linear.offset >= 0 && problem_.tensors[linear.offset]) {
      if (!offsets) offsets = vector({}, rows, 0);
      copy(problem_.tensors[linear.offset], strided(offsets, {{rows, 1}, {1, 1}}), number);
    }
    ++number;
  }
  planner_.prepare_weights(matrices, input_units, offsets, operand);
  return operand;
}

Tensor Composer::calibrate(const Operand& weights, Calibration kind, int width) {
  if (terms_ != 1) return {};
  const Tensor units = plan_.take(DType::kF32, {width});
  CalibrationArgs& args = add_calibration(target_, plan_);
  plan_.bind(args.units, weights.units);
  plan_.bind(args.bias, weights.bias);
  plan_.bind(args.norm_weight, first_norm_.scale);
  plan_.bind(args.norm_bias, first_norm_.shift);
  plan_.bind(args.result_units, units);
  args.kind = kind;
  args.channels = static_cast<int>(first_norm_.scale.shape[0]);
  args.width = width;
  return units;
}

Tensor Composer::vector(const Tensor& given, int64_t width, double usual) {
  const Tensor copy = plan_.take(DType::kF32, {width});
  add_scaling(target_, plan_, {.factor = given, .to = copy, .gain = given ? 1 : usual});
  return copy;
}

gemm::Prologue Composer::norm(int weight_role, int width) {
  const auto& t = problem_.tensors;
  return {true, problem_.scalars[kEps], vector(t[weight_role], width, 1),
          vector(t[weight_role + 1], width, 0)};
}

Operand Composer::normalised(const Part& part) {
  const Operand operand = take(part.size(), part.x.shape[3]);
  planner_.prepare(part.x, first_norm_, part.shaped(operand));
  return operand;
}

Operand Composer::prepared(const Tensor& rows, const gemm::Prologue& prologue) {
  const Operand operand = take(rows.shape[0], rows.shape[1]);
  planner_.prepare(rows, prologue, operand);
  return operand;
}

Tensor Composer::product(const Operand& rows, const Operand& weights,
                         gemm::Epilogue::Activation activation, DType dtype) {
  const int64_t columns = weights.numbers.shape[2] / weights.factors;
  const Tensor out = plan_.take(dtype, {rows.numbers.shape[2], columns});
  planner_.multiply(rows, weights, out,
                    {.adds_bias = true,
                     .activation = activation,
                     .sigmoid_columns = static_cast<int>(columns),
                     .one_tile = true});
  return out;
}

Operand Composer::as_operand(const Tensor& rows) {
  return {.numbers = rows,
          .units = strided(vector({}, rows.shape[0], 1), {{rows.shape[0], 1}, {1, 1}})};
}

void Composer::write(const Part& part, const Operand& rows, const Operand& weights,
                     const Tensor& gate) {
  planner_.multiply(part.shaped(rows), weights, part.out,
                    {.adds_bias = true,
                     .gate = part.shaped(gate),
                     .residual = zeros_ ? zeros_ : part.x,
                     .one_tile = true});
}

}  // namespace attnjit::templates::pair
