// Sums and maxima of one float from each of some lanes. All of the wave must call them. The order
// is fixed, and every lane that takes part gets the same bits.
#include <arch/layout>

struct Sum {
  static DEVICE float identity() { return 0; }
  DEVICE float operator()(float a, float b) const { return a + b; }
};

// It passes over NaN.
struct Max {
  static DEVICE float identity() { return -infinity(); }
  DEVICE float operator()(float a, float b) const { return larger(a, b); }
};

// Over the lanes that have elements of one row of a tile.
DEVICE float sum_across_row(float x) { return across_row(x, Sum{}); }
DEVICE float max_across_row(float x) { return across_row(x, Max{}); }

// Over the whole wave, or over each kLanes neighbouring lanes of it, a power of two.
template <int kLanes = kWaveSize>
DEVICE float wave_sum(float x) {
  static_assert(kWaveSize % kLanes == 0);
  return across_lanes<kLanes>(x, Sum{});
}
template <int kLanes = kWaveSize>
DEVICE float wave_max(float x) {
  static_assert(kWaveSize % kLanes == 0);
  return across_lanes<kLanes>(x, Max{});
}
