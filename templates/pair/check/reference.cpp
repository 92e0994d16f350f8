// The float64 steps that the layers' references are made of.
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::pair {

Inputs::Inputs(const Tensors& tensors, bool rms)
    : shape_(tensors[kX].placement().shape), rms_(rms) {
  const Operand& x = tensors[kX];
  const int64_t n = shape_[kRow];
  std::unordered_map<const std::byte*, int> known;
  for (int64_t r = 0; r < shape_[0] * shape_[1] * n; ++r) {
    Index index = {r / n / shape_[1], r / n % shape_[1], r % n};
    const Line mask = tensors.has(kMask) ? tensors[kMask].read_line(index) : Line(n, 1);
    for (int64_t& j = index[kPosition]; j < n; ++j) {
      const auto [entry, is_new] =
          known.try_emplace(x.at(x.placement().offset(index)), static_cast<int>(lines_.size()));
      if (is_new) lines_.push_back(x.read_line(index));
      positions_.push_back({entry->second, mask[j]});
    }
  }
  for (int role = kNormWeight; role < std::ssize(tensors.test_case().tensors); ++role) {
    if (!tensors.has(role)) continue;
    for (const Index& line : tensors.lines(role))
      weights_[role].push_back(tensors[role].read_line(line));
  }
}

Line Inputs::normalise(Line x, int weight_role) const {
  const auto count = static_cast<double>(x.size());
  const double mean = rms_ ? 0 : std::reduce(x.begin(), x.end()) / count;
  for (double& value : x) value -= mean;
  const double deviation =
      std::sqrt(std::transform_reduce(x.begin(), x.end(), x.begin(), 0.0) / count + 1e-5);
  const Line &weight = weights_.at(weight_role)[0], &bias = weights_.at(weight_role + 1)[0];
  for (size_t c = 0; c < x.size(); ++c) x[c] = x[c] / deviation * weight[c] + bias[c];
  return x;
}

Line Inputs::project(const Line& x, int role, int offset_role) const {
  Line result;
  for (const Line& row : weights_.at(role))
    result.push_back(std::transform_reduce(x.begin(), x.end(), row.begin(), 0.0));
  for (size_t i = 0; weights_.contains(offset_role) && i < result.size(); ++i)
    result[i] += weights_.at(offset_role)[0][i];
  return result;
}

Inputs::Position Inputs::at(const Index& row, int i, int j, bool transposed) const {
  if (transposed) std::swap(i, j);
  const int64_t n = shape_[kRow];
  return positions_[((row[0] * shape_[1] + row[1]) * n + i) * n + j];
}

}  // namespace attnjit::templates::pair
