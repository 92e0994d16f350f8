#include "templates/ops/transition/transition.hpp"
#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::transition {
namespace {

Checks::Update reference(const Spec& /*spec*/, const Inputs& in) {
  const auto updates = in.for_each_line([&](const Line& y) {
    Line a = in.project(y, kAWeight);
    const Line b = in.project(y, kBWeight);
    for (size_t h = 0; h < a.size(); ++h) a[h] *= sigmoid(a[h]) * b[h];
    return in.project(a, kOutWeight);
  });
  return [&in, updates](const selftest::Index& row, int i, int j) {
    Line update = updates[in.line_number(row, i, j)];
    for (double& value : update) value *= in.mask(row, i, j);
    return update;
  };
}

const Checks& checks() {
  static const Checks kChecks = {
      kOperation,
      {{128, 512}, {64, 128}, {64, 256}, {128, 256}, {256, 1024}},
      [](const Fields& s) -> std::vector<std::array<int, 2>> {
        return {{s.hidden, s.channels}, {s.hidden, s.channels}, {s.channels, s.hidden}};
      },
      [](const Spec& /*spec*/, Problem& /*problem*/) {},
      [](const Fields& s) { return 6.0 * s.channels * s.hidden; },
      reference};
  return kChecks;
}

}  // namespace

extern const selftest::Suite kSuite = kSuiteOf<checks>;

}  // namespace attnjit::templates::transition
