#include "templates/ops/trimul/trimul.hpp"
#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::trimul {
namespace {

Checks::Update reference(const Spec& spec, const Inputs& in) {
  const auto gated = [&](int role) {
    return in.for_each_line([&](const Line& y) {
      Line factor = in.project(y, role);
      const Line gate = in.project(y, role + 1);
      for (size_t h = 0; h < factor.size(); ++h) factor[h] *= sigmoid(gate[h]);
      return factor;
    });
  };
  const auto gates = in.for_each_line([&](const Line& y) { return in.project(y, kGateWeight); });
  return [&, a = gated(kAWeight), b = gated(kBWeight), gates](const selftest::Index& row, int i,
                                                              int j) {
    const auto edge = [&](int node, int k) {
      if (spec.other_way) std::swap(node, k);
      return std::pair(in.line_number(row, node, k), in.mask(row, node, k));
    };
    Line product(spec.fields.hidden);
    for (int k = 0; k < spec.fields.tokens; ++k) {
      const auto [left, left_mask] = edge(i, k);
      const auto [right, right_mask] = edge(j, k);
      const double mask = left_mask * right_mask, *from_a = a[left].data(),
                   *from_b = b[right].data();
      for (size_t h = 0; h < product.size(); ++h) product[h] += mask * from_a[h] * from_b[h];
    }
    Line update = in.project(in.normalise(product, kOutNormWeight), kOutWeight);
    const Line& gate = gates[in.line_number(row, i, j)];
    for (size_t c = 0; c < update.size(); ++c) update[c] *= sigmoid(gate[c]);
    return update;
  };
}

const Checks& checks() {
  static const Checks kChecks = {
      kOperation,
      {{128, 128}, {64, 64}, {64, 128}, {256, 256}},
      [](const Fields& s) -> std::vector<std::array<int, 2>> {
        const std::array wide = {s.hidden, s.channels}, vector = {1, s.hidden};
        return {wide,   wide,  wide, wide, {s.channels, s.channels}, {s.channels, s.hidden},
                vector, vector};
      },
      [](const Spec& spec, Problem& problem) { problem.scalars[kIncoming] = spec.other_way; },
      [](const Fields& s) {
        return 2.0 * (s.channels * (5 * s.hidden + s.channels) + s.hidden * s.tokens);
      },
      reference};
  return kChecks;
}

}  // namespace

extern const selftest::Suite kSuite = kSuiteOf<checks>;

}  // namespace attnjit::templates::trimul
