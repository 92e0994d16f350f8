#include "templates/device/basics.hpp"

// The hardware's estimate, and one step of Newton's method.
DEVICE float inverse_square_root(float x) {
  const float guess = power_of_2(-0.5f * log_2(x));
  return multiply_add(multiply_add(-x * guess, guess, 1), 0.5f * guess, guess);
}
