#pragma once

#include <utility>

// clang-format off
namespace std {

template <class T> ATTNJIT_FUNCTION const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> ATTNJIT_FUNCTION const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> ATTNJIT_FUNCTION const T& clamp(const T& value, const T& low, const T& high) {
  return value < low ? low : high < value ? high : value;
}

}  // namespace std
// clang-format on
