#pragma once

#include <utility>

namespace std {

template <class T, size_t N>
struct array {
  using value_type = T;
  ATTNJIT_FUNCTION size_t size() const { return N; }
  ATTNJIT_FUNCTION T& operator[](size_t i) { return elements[i]; }
  ATTNJIT_FUNCTION const T& operator[](size_t i) const { return elements[i]; }
  ATTNJIT_FUNCTION T* data() { return elements; }
  ATTNJIT_FUNCTION const T* data() const { return elements; }
  ATTNJIT_FUNCTION T* begin() { return elements; }
  ATTNJIT_FUNCTION const T* begin() const { return elements; }
  ATTNJIT_FUNCTION T* end() { return elements + N; }
  ATTNJIT_FUNCTION const T* end() const { return elements + N; }
  ATTNJIT_FUNCTION void fill(const T& value) {
    for (size_t i = 0; i < N; ++i) elements[i] = value;
  }

  T elements[N > 0 ? N : 1];
};

}  // namespace std
