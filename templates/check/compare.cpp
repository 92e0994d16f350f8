#include "templates/check/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace attnjit::harness {
namespace {

// One line's error may be this many times the bound on the whole tensor.
constexpr double kLineFactor = 8;

// Zeros do not count: they are masked keys, or rows of a bias that lie outside the sample.
double mean_square(const std::vector<double>& values) {
  double sum = 0, count = 0;
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    sum += value * value;
    ++count;
  }
  return count == 0 ? 0 : sum / count;
}

void compare_logarithms(const Tensors& tensors, int role, const Expected& expected,
                        Comparison& result) {
  const std::vector<Index> lines = tensors.lines(role);
  for (size_t i = 0; i < lines.size() && result.failure.empty(); ++i) {
    const double found = tensors[role].read_line(lines[i]).front();
    const double wanted = expected.values[i], difference = std::fabs(found - wanted);
    bool right = difference <= result.bound + std::fabs(wanted) * 0x1p-21;
    if (wanted <= kMaskedScore / 2) right = found < -1e9;
    if (std::isnan(wanted)) right = std::isnan(found);
    if (std::fabs(wanted) <= 32) result.error = std::max(result.error, difference);
    if (!right) {
      result.failure = fmt::format("is {} for {} at {}", found, wanted, describe_line(lines[i]));
    }
  }
}

}  // namespace

std::string describe_line(const Index& i) {
  return fmt::format("row {}.{}.{}, head {}, position {}", i[kBatch], i[kSample], i[kRow], i[kHead],
                     i[kPosition]);
}

Comparison compare(const Tensors& tensors, const Reference& reference, int role) {
  const Expected& expected = reference[role];
  Comparison result{.tensor = tensors.test_case().name_of(role), .bound = expected.bound};
  if (expected.is_logarithm) {
    compare_logarithms(tensors, role, expected, result);
    return result;
  }
  const bool cancels = expected.measured_by >= 0;
  const double typical = mean_square(reference[cancels ? expected.measured_by : role].values);

  struct Sums {
    double error = 0, size = 0, allowed = 0;
  } plain, coarse;
  double worst = 0;
  Index worst_line{};

  const std::vector<Index> lines = tensors.lines(role);
  for (size_t i = 0; i < lines.size(); ++i) {
    const Line found = tensors[role].read_line(lines[i]);
    const double typical_line = typical * static_cast<double>(found.size());
    double error = 0, size = 0;
    for (size_t column = 0; column < found.size(); ++column) {
      const double wanted = expected.values[i * found.size() + column];
      if (std::isnan(wanted) && std::isnan(found[column])) continue;
      if (std::isnan(wanted) || !std::isfinite(found[column])) {
        result.failure = fmt::format("is {} for {:.6g} at {}, column {}", found[column], wanted,
                                     describe_line(lines[i]), column);
        return result;
      }
      error += std::pow(found[column] - wanted, 2);
      size += cancels ? typical : wanted * wanted;
    }
    const double bound = result.bound + expected.slack[i];
    Sums& sums = expected.slack[i] > 0 ? coarse : plain;
    sums = {sums.error + error, sums.size + size, sums.allowed + size * bound * bound};
    const double excess = error == 0 ? 0 : std::sqrt(error / (size + typical_line)) / bound;
    if (excess > worst) {
      worst = excess;
      worst_line = lines[i];
    }
  }

  const auto relative = [](double a, double b) { return a == 0 ? 0 : std::sqrt(a / b); };
  const Sums& reported = plain.size > 0 ? plain : coarse;
  result.error = relative(reported.error, reported.size);
  for (const Sums& sums : {plain, coarse}) {
    if (sums.error <= sums.allowed) continue;
    result.failure = fmt::format("has a relative error of {:.2e}, above {:.2e}; the worst is at {}",
                                 relative(sums.error, sums.size), relative(sums.allowed, sums.size),
                                 describe_line(worst_line));
    return result;
  }
  if (worst > kLineFactor) {
    result.failure =
        fmt::format("is off by {:.0f} times the bound at {}", worst, describe_line(worst_line));
  }
  return result;
}

}  // namespace attnjit::harness
