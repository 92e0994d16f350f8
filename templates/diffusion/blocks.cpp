// The launches of a block of diffusion, but for its attention.
#include "templates/diffusion/blocks.hpp"

namespace attnjit::templates::diffusion {
namespace {

using gemm::Epilogue;

// Parts of a tensor's last dimension, each as wide as the channels.
Tensor parts(const Fields& s, const Tensor& tensor, int first, int count = 1) {
  return narrowed(tensor, tensor.rank - 1, int64_t{first} * s.channels,
                  int64_t{count} * s.channels);
}

}  // namespace

int modulation_columns(const Fields& s) { return (2 * s.adalns() + 2) * s.channels; }

Modulator::Modulator(gemm::Planner& planner, const Fields& s, const Tensor& conditioning,
                     double eps)
    : planner_(planner),
      s_(s),
      normalised_(planner.take(conditioning, s.terms())),
      plain_(planner.take(conditioning, s.terms())) {
  planner.prepare(conditioning, {.normalises = true, .eps = eps}, normalised_);
  planner.prepare(conditioning, {}, plain_);
}

void Modulator::modulate(const Weights& weights, const Tensor& modulation, bool one_tile) const {
  const auto with_sigmoids = [&](int count) {
    return Epilogue{.adds_bias = true,
                    .activation = Epilogue::kSigmoid,
                    .sigmoid_columns = count * s_.channels,
                    .one_tile = one_tile};
  };
  planner_.multiply(normalised_, weights.adalns, parts(s_, modulation, 0, 2 * s_.adalns()),
                    with_sigmoids(s_.adalns()));
  planner_.multiply(plain_, weights.gates, parts(s_, modulation, 2 * s_.adalns(), 2),
                    with_sigmoids(2));
}

Stream::Stream(gemm::Planner& planner, Plan& plan, const Fields& s, const Tensor& x,
               const Tensor& out, const gemm::Samples& samples, double eps)
    : planner_(planner), s_(s), samples_(samples), eps_(eps), x_(x), out_(out) {
  const int64_t rows = x.shape[0];
  const DType dtype = s.terms() == 1 ? DType::kF16 : DType::kF32;
  normalised_ = planner.take(rows, s.channels, s.terms());
  hidden_ = planner.take(rows, s.hidden, s.terms());
  projections_ = plan.take(dtype, {rows, int64_t{4} * s.channels});
  mixed_ = plan.take(dtype, {rows, s.channels});
  if (!s.chains_swiglu()) wide_hidden_ = plan.take(DType::kF32, {rows, s.hidden});
}

Tensor Stream::projection(Projection which) const { return parts(s_, projections_, which); }

void Stream::normalise(const Tensor& modulation, AdaLn adaln) {
  planner_.prepare(x_,
                   {true, eps_, parts(s_, modulation, adaln),
                    parts(s_, modulation, s_.adalns() + adaln), samples_},
                   normalised_);
}

void Stream::project(const Weights& weights, const Tensor& modulation, AdaLn adaln,
                     Projection first, Projection last) {
  const int count = last - first + 1;
  normalise(modulation, adaln);
  planner_.multiply(
      normalised_,
      rows_of(weights.projections, int64_t{first} * s_.channels, int64_t{count} * s_.channels),
      parts(s_, projections_, first, count),
      {.adds_bias = true, .activation = s_.terms() == 1 ? Epilogue::kSaturate : Epilogue::kNone});
}

void Stream::update(const gemm::Operand& rows, const gemm::Operand& weights,
                    const Tensor& modulation, int gate) {
  planner_.multiply(
      rows, weights, out_,
      {.gate = parts(s_, modulation, 2 * s_.adalns() + gate), .samples = samples_, .residual = x_});
  x_ = out_;
}

void Stream::finish(const Weights& weights, const Tensor& modulation) {
  if (s_.terms() == 1) {
    update({mixed_, weights.one}, weights.out, modulation, 0);
  } else {
    planner_.prepare(mixed_, {}, normalised_);
    update(normalised_, weights.out, modulation, 0);
  }
  normalise(modulation, kBeforeTransition);
  if (s_.chains_swiglu()) {
    planner_.multiply_into_operand(normalised_, weights.up, hidden_);
  } else {
    planner_.multiply(normalised_, weights.up, wide_hidden_);
    planner_.prepare(wide_hidden_, {}, hidden_);
  }
  update(hidden_, weights.down, modulation, 1);
}

Tensor as_rows(const Tensor& tensor) {
  int64_t rows = 1;
  for (const int64_t extent : shape_of(tensor).first(tensor.rank - 1)) rows *= extent;
  return reinterpreted(tensor, 0, tensor.dtype, {rows, tensor.shape[tensor.rank - 1]});
}

}  // namespace attnjit::templates::diffusion
