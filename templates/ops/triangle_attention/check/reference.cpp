#include <algorithm>
#include <cmath>
#include <numeric>

#include "templates/ops/triangle_attention/triangle_attention.hpp"
#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::triangle_attention {
namespace {

Checks::Update reference(const Spec& spec, const Inputs& in) {
  std::array<std::vector<Line>, kMatrixOut> projected;
  for (int m = kMatrixQ; m <= kMatrixGate; ++m)
    projected[m] = in.for_each_line([&](const Line& y) {
      return in.project(y, kQWeight + m, m == kMatrixGate ? kGateOffset : -1);
    });

  // Around the ending node, all is as around the starting node of the transposed tensor.
  return [&, projected = std::move(projected)](const Index& row, int i, int j) {
    if (spec.other_way) std::swap(i, j);
    const int n = spec.fields.tokens, dim = spec.fields.head_dim;
    const auto at = [&](int matrix, int a, int b) -> const Line& {
      return projected[matrix][in.at(row, a, b, spec.other_way).line];
    };
    Line out(spec.fields.width()), scores(n);
    for (int first = 0; first < std::ssize(out); first += dim) {
      const double* q = &at(kMatrixQ, i, j)[first];
      for (int k = 0; k < n; ++k) {
        const Line& bias = spec.transpose_bias ? at(kMatrixBias, k, j) : at(kMatrixBias, j, k);
        const double mask = in.at(row, i, k, spec.other_way).mask;
        const double dot = std::transform_reduce(q, q + dim, &at(kMatrixK, i, k)[first], 0.0);
        // In float32, as in the models, the mask absorbs the score.
        scores[k] = mask == 0 ? -1e9 : dot / std::sqrt(dim) + bias[first / dim];
      }
      const double top = std::ranges::max(scores);
      for (double& score : scores) score = std::exp(score - top);
      const double total = std::reduce(scores.begin(), scores.end());
      for (int k = 0; k < n; ++k) {
        const double weight = scores[k] / total, *v = at(kMatrixV, i, k).data();
        for (int d = first; d < first + dim; ++d) out[d] += weight * v[d];
      }
    }
    for (size_t d = 0; d < out.size(); ++d) out[d] *= sigmoid(at(kMatrixGate, i, j)[d]);
    return in.project(out, kOutWeight, kOutOffset);
  };
}

constexpr Fields kWidths[] = {{128, 0, 4, 32}, {64, 0, 4, 16}, {64, 0, 4, 32}, {256, 0, 8, 32}};
constexpr Fields kComposedWidths[] = {
    {32, 0, 3, 32}, {384, 0, 12, 32}, {512, 0, 8, 64}, {160, 0, 40, 12}};
constexpr Checks kChecks = {
    kOperation,
    kWidths,
    kComposedWidths,
    [](const Fields& s) -> std::vector<std::array<int, 2>> {
      const std::array wide = {s.width(), s.channels};
      return {wide,
              wide,
              wide,
              {s.heads, s.channels},
              wide,
              {s.channels, s.width()},
              {s.offsets, s.width()},
              {s.offsets, s.channels}};
    },
    [](const Spec& spec, Problem& problem) {
      problem.scalars[kEnding] = spec.other_way;
      problem.scalars[kTransposeBias] = spec.transpose_bias;
    },
    [](const Fields& s) { return 2.0 * s.width() * (5 * s.channels + 2 * s.tokens); },
    reference};

}  // namespace

extern const Suite kSuite = kSuiteOf<kChecks>;

}  // namespace attnjit::templates::triangle_attention
