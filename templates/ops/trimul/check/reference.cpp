#include "templates/ops/trimul/trimul.hpp"
#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::trimul {
namespace {

Checks::Update reference(const Spec& spec, const Inputs& in) {
  const auto gated = [&](int role) {
    return in.for_each_line([&](const Line& y) {
      Line factor = in.project(y, role, role - kAWeight + kAOffset);
      const Line gate = in.project(y, role + 1, role - kAWeight + kAGateOffset);
      for (size_t h = 0; h < factor.size(); ++h) factor[h] *= sigmoid(gate[h]);
      return factor;
    });
  };
  const auto gates =
      in.for_each_line([&](const Line& y) { return in.project(y, kGateWeight, kGateOffset); });
  return [&, a = gated(kAWeight), b = gated(kBWeight), gates](const Index& row, int i, int j) {
    Line product(spec.fields.hidden);
    for (int k = 0; k < spec.fields.tokens; ++k) {
      const auto [left, left_mask] = in.at(row, i, k, spec.other_way);
      const auto [right, right_mask] = in.at(row, j, k, spec.other_way);
      const double mask = left_mask * right_mask, *from_a = a[left].data(),
                   *from_b = b[right].data();
      for (size_t h = 0; h < product.size(); ++h) product[h] += mask * from_a[h] * from_b[h];
    }
    Line update = in.project(in.normalise(product, kOutNormWeight), kOutWeight, kOutOffset);
    const Line& gate = gates[in.at(row, i, j).line];
    for (size_t c = 0; c < update.size(); ++c) update[c] *= sigmoid(gate[c]);
    return update;
  };
}

constexpr Fields kWidths[] = {{128, 128}, {64, 64}, {64, 128}, {256, 256}};
constexpr Fields kComposedWidths[] = {{32, 96}, {384, 384}, {512, 512}};
constexpr Checks kChecks = {
    kOperation,
    kWidths,
    kComposedWidths,
    [](const Fields& s) -> std::vector<std::array<int, 2>> {
      const std::array wide = {s.hidden, s.channels}, vector = {1, s.hidden}, absent = {0, 0};
      const std::array of_factor = {s.offsets, s.hidden}, of_update = {s.offsets, s.channels};
      return {wide,
              wide,
              wide,
              wide,
              {s.channels, s.channels},
              {s.channels, s.hidden},
              vector,
              vector,
              absent,
              absent,
              of_factor,
              of_factor,
              of_factor,
              of_factor,
              of_update,
              of_update};
    },
    [](const Spec& spec, Problem& problem) { problem.scalars[kIncoming] = spec.other_way; },
    [](const Fields& s) {
      return 2.0 * (s.channels * (5 * s.hidden + s.channels) + s.hidden * s.tokens);
    },
    reference};

}  // namespace

extern const Suite kSuite = kSuiteOf<kChecks>;

}  // namespace attnjit::templates::trimul
