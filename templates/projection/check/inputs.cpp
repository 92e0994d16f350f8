#include "templates/projection/check/inputs.hpp"

namespace attnjit::templates::projection {
namespace {

constexpr size_t kOutlierChannel = 5;

double alternating(size_t i) { return i % 2 == 0 ? 1 : -1; }

}  // namespace

void shape_activations(Inputs inputs, harness::Line& rows, harness::Line& norm_weight,
                       size_t width) {
  for (size_t i = 0; double& x : rows) {
    x += 0.5;
    if (inputs == Inputs::kLarge) x *= 1e4;
    if (inputs == Inputs::kOutlier && i % width == kOutlierChannel) x *= 1000;
    if (inputs == Inputs::kAtTheirBound) x = alternating(i);
    ++i;
  }
  for (size_t i = 0; double& weight : norm_weight) {
    weight = inputs == Inputs::kAtTheirBound ? 1 : 1 + 0.3 * weight;
    if (inputs == Inputs::kOutlier) weight *= i % width == kOutlierChannel ? 0.1 : 8;
    ++i;
  }
}

void shape_weights(Inputs inputs, harness::Line& weight, size_t depth) {
  for (size_t i = 0; double& x : weight) {
    x = (inputs == Inputs::kAtTheirBound ? alternating(i) : x) / std::sqrt(depth);
    ++i;
  }
}

double wild_size(size_t output) { return std::pow(10, static_cast<double>(output * 5 % 13) - 6); }

harness::Case for_timing(harness::Case c) {
  c.tier = harness::Tier::kDefault;
  c.fill = [](harness::Tensors& tensors) {
    const harness::Case& own = tensors.test_case();
    for (int role = 0; role < std::ssize(own.tensors); ++role) {
      if (own.tensors[role] && own.tensors[role].written_in < 0)
        tensors[role].fill_with_noise(role, 1);
    }
  };
  c.reference = [](const harness::Tensors& tensors) {
    return harness::Reference(tensors.test_case().tensors.size());
  };
  return c;
}

}  // namespace attnjit::templates::projection
