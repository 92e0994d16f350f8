#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "templates/problem.hpp"

namespace attnjit::harness {

using templates::DType;

constexpr DType kFloats[] = {DType::kBF16, DType::kF16, DType::kF32};

// The references work on lines, which are all the columns of a tensor at one index.
using Line = std::vector<double>;

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Writes `value` as one element, rounded to nearest even. A boolean is true unless it is 0.
void encode(DType dtype, float value, std::byte* element);
float decode(DType dtype, const std::byte* element);
float round_to(DType dtype, float value);

// The most negative finite value of a float dtype.
float lowest(DType dtype);

// SplitMix64. Unlike the distributions of <random>, it gives the same numbers on every platform.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  int between(int low, int high) { return low + static_cast<int>(bits() % (high - low + 1)); }
  bool chance(int percent) { return between(0, 99) < percent; }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

  // Bell-shaped, with mean 0 and variance 1: the sum of four uniform numbers.
  float normal() {
    const uint64_t x = bits();
    const auto sum = (x & 0xffff) + (x >> 16 & 0xffff) + (x >> 32 & 0xffff) + (x >> 48);
    return (static_cast<float>(sum) - 131070.0F) * (1.7320508F / 65536);
  }

 private:
  uint64_t state_;
};

}  // namespace attnjit::harness
