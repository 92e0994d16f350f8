// The float64 steps that the layers' references are made of.
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::pair {

using selftest::Index;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Inputs::Inputs(const selftest::Tensors& tensors) : shape_(tensors[kX].placement().shape) {
  const selftest::Operand& x = tensors[kX];
  const int64_t n = shape_[selftest::kRow];
  std::unordered_map<const std::byte*, int> known;
  Line row_mask(n, 1);
  for (int64_t r = 0; r < shape_[0] * shape_[1] * n; ++r) {
    Index index = {r / n / shape_[1], r / n % shape_[1], r % n};
    if (tensors.has(kMask)) tensors[kMask].read_line(index, row_mask);
    masks_.insert(masks_.end(), row_mask.begin(), row_mask.end());
    for (int64_t& j = index[selftest::kPosition]; j < n; ++j) {
      const auto [entry, is_new] =
          known.try_emplace(x.at(x.placement().offset(index)), static_cast<int>(lines_.size()));
      if (is_new) x.read_line(index, lines_.emplace_back(shape_[selftest::kColumn]));
      numbers_.push_back(entry->second);
    }
  }
  for (int role = kNormWeight; role < std::ssize(tensors.test_case().tensors); ++role) {
    for (const Index& line : tensors.lines(role)) {
      const int64_t columns = tensors[role].placement().shape[selftest::kColumn];
      tensors[role].read_line(line, weights_[role].emplace_back(columns));
    }
  }
}

Line Inputs::normalise(Line x, int weight_role) const {
  const auto count = static_cast<double>(x.size());
  const double mean = std::reduce(x.begin(), x.end()) / count;
  for (double& value : x) value -= mean;
  const double deviation =
      std::sqrt(std::transform_reduce(x.begin(), x.end(), x.begin(), 0.0) / count + 1e-5);
  const Line &weight = weights_.at(weight_role)[0], &bias = weights_.at(weight_role + 1)[0];
  for (size_t c = 0; c < x.size(); ++c) x[c] = x[c] / deviation * weight[c] + bias[c];
  return x;
}

Line Inputs::project(const Line& x, int role) const {
  Line result;
  for (const Line& row : weights_.at(role))
    result.push_back(std::transform_reduce(x.begin(), x.end(), row.begin(), 0.0));
  return result;
}

size_t Inputs::position(const Index& row, int i, int j) const {
  const int64_t n = shape_[selftest::kRow];
  return ((row[0] * shape_[1] + row[1]) * n + i) * n + j;
}

int Inputs::line_number(const Index& row, int i, int j) const {
  return numbers_[position(row, i, j)];
}
double Inputs::mask(const Index& row, int i, int j) const { return masks_[position(row, i, j)]; }

}  // namespace attnjit::templates::pair
