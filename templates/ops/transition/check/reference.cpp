#include "templates/ops/transition/transition.hpp"
#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::transition {
namespace {

Checks::Update reference(const Spec& spec, const Inputs& in) {
  const auto updates = in.for_each_line([&](const Line& y) {
    Line a = in.project(y, kAWeight, kAOffset);
    const Line b = spec.fields.relu != 0 ? Line() : in.project(y, kBWeight);
    for (size_t h = 0; h < a.size(); ++h)
      a[h] = b.empty() ? std::max(a[h], 0.0) : a[h] * sigmoid(a[h]) * b[h];
    return in.project(a, kOutWeight, kOutOffset);
  });
  return [&in, updates](const Index& row, int i, int j) {
    const auto [line, mask] = in.at(row, i, j);
    Line update = updates[line];
    for (double& value : update) value *= mask;
    return update;
  };
}

constexpr Fields kWidths[] = {{128, 512}, {64, 128}, {64, 256}, {128, 256}, {256, 1024}};
constexpr Fields kComposedWidths[] = {{32, 96}, {384, 1536}, {512, 2048}};
constexpr Checks kChecks = {kOperation,
                            kWidths,
                            kComposedWidths,
                            [](const Fields& s) -> std::vector<std::array<int, 2>> {
                              return {{s.hidden, s.channels},
                                      {s.relu != 0 ? 0 : s.hidden, s.channels},
                                      {s.channels, s.hidden},
                                      {s.offsets, s.hidden},
                                      {s.offsets, s.channels}};
                            },
                            [](const Spec& spec, Problem& problem) {
                              problem.scalars[kRelu] = spec.fields.relu;
                              problem.scalars[kRms] = spec.fields.rms;
                            },
                            [](const Fields& s) { return 6.0 * s.channels * s.hidden; },
                            reference};

}  // namespace

extern const Suite kSuite = kSuiteOf<kChecks>;

}  // namespace attnjit::templates::transition
