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

// Over all kWaveSize lanes.
DEVICE float wave_sum(float x) { return across_row(across_column(x, Sum{}), Sum{}); }
DEVICE float wave_max(float x) { return across_row(across_column(x, Max{}), Max{}); }
