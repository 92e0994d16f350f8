#include "templates/check/algebra.hpp"

#include <numeric>
#include <thread>

#include "templates/check/parallel.hpp"

namespace attnjit::harness {

Line linear(Values x, Values weight, size_t depth, Values bias) {
  const size_t rows = x.size() / depth, columns = weight.size() / depth;
  Line y(rows * columns);
  const bool is_large = y.size() * depth > size_t{1} << 24;
  parallel_for(rows, is_large ? static_cast<int>(std::thread::hardware_concurrency()) : 1,
               [&](size_t i) {
                 const Values row = x.subspan(i * depth, depth);
                 for (size_t j = 0; j < columns; ++j) {
                   y[i * columns + j] = std::transform_reduce(
                       row.begin(), row.end(), &weight[j * depth], bias.empty() ? 0.0 : bias[j]);
                 }
               });
  return y;
}

Line layer_norm(Values x, size_t width, double eps, Values weight, Values bias) {
  Line y(x.size());
  const auto count = static_cast<double>(width);
  for (size_t first = 0; first < x.size(); first += width) {
    const Values row = x.subspan(first, width);
    const double mean = std::reduce(row.begin(), row.end()) / count;
    double variance = 0;
    for (const double value : row) variance += (value - mean) * (value - mean) / count;
    for (size_t i = 0; i < width; ++i) {
      y[first + i] =
          (row[i] - mean) / std::sqrt(variance + eps) * (weight.empty() ? 1 : weight[i]) +
          (bias.empty() ? 0 : bias[i]);
    }
  }
  return y;
}

}  // namespace attnjit::harness
