// With one term, q, k, v, attention's result and the SwiGLU's go from one product to the next as
// float16, with no pass that could measure them. This gives each of their channels a power of two
// that follows from the weights alone, and that the next product's weights take back out.
//
// The atoms' kernels take that at any precision. They also have a unit for their scores, so that q
// and k fill the range of float16, and they take each factor's rows to have the length 1.
#include "templates/diffusion/kernels/args.hpp"
#include "templates/gemm/kernels/lines.hpp"
#include "templates/tile/lane_reductions.hpp"

using Args = attnjit::kernels::diffusion::CalibrationArgs;

struct Column {
  const Matrices& tensor;
  Entry entry;

  DEVICE float operator[](int row) const { return Line<kF32>(tensor, entry, row)[0]; }
  DEVICE void set(int row, float x) const { Line<kF32>(tensor, entry, row).set(0, x); }
};

// No row of an AdaLN's result is longer. A normalised row of n numbers has the length sqrt(n) at
// most, its scale is below 1, and a matrix stretches a row by no more than its own length.
DEVICE float longest_row(const Args& args, const Column& shift_units) {
  float squares = 0;
  for (int c = lane_index(); c < args.channels; c += kWaveSize) {
    squares += shift_units[c] * kRowLength * (shift_units[c] * kRowLength);
  }
  const auto root = [](float x) LAMBDA { return power_of_2(0.5f * log_2(x)); };
  return root(args.channels) + root(wave_sum(squares) * args.conditioning_channels);
}

DEVICE void run_kernel(const Args& args) {
  if (block_index() >= static_cast<u32>(args.blocks)) return;
  const Entry entry = {0, static_cast<int>(block_index())};
  const Column q_units = {args.q_units, entry}, q_bias = {args.q_bias, entry};
  const Column k_units = {args.k_units, entry}, v_units = {args.v_units, entry};
  const float for_queries = longest_row(args, {args.query_shift_units, entry});
  const float for_keys = longest_row(args, {args.key_shift_units, entry});
  const int key_exponent = exponent_of(for_keys) + 1;

  const bool for_atoms = args.score_unit.data != nullptr;
  const auto q_exponent = [&](int c) LAMBDA {
    return exponent_of(q_units[c] * kRowLength * for_queries + magnitude(q_bias[c]));
  };
  const auto k_exponent = [&](int c)
                              LAMBDA { return exponent_of(k_units[c] * kRowLength * for_keys); };

  // The largest of the balanced bounds is below 2^(top + 1).
  float top = -40;
  for (int c = lane_index(); c < args.channels; c += kWaveSize) {
    top = larger(top, static_cast<float>((q_exponent(c) + k_exponent(c) + 1) >> 1));
  }
  const float lift = for_atoms ? kRowLength / 2 * two_to(-static_cast<int>(wave_max(top))) : 1;
  barrier();

  for (int c = thread_index(); c < args.channels; c += kHelperThreads) {
    // q and k get equal bounds, which leaves their product as it is.
    const int balance = (k_exponent(c) - q_exponent(c)) / 2;
    q_units.set(c, q_units[c] * two_to(balance) * lift);
    q_bias.set(c, q_bias[c] * two_to(balance) * lift);
    k_units.set(c, k_units[c] * two_to(-balance) * lift);

    // v stays below kRowLength, and so does attention's mean of it.
    Column{args.mixed_units, entry}.set(c, v_units[c] * two_to(key_exponent));
    v_units.set(c, two_to(-key_exponent));
  }

  const Column up_units = {args.up_units, entry};
  for (int h = thread_index(); h < args.hidden; h += kHelperThreads) {
    const int first = h / kGroup * kGroup * args.factors + h % kGroup;
    float unit = 1;
    for (int f = 0; f < args.factors; ++f)
      unit *= up_units[first + f * kGroup] * (for_atoms ? kRowLength : 1);
    Column{args.hidden_units, entry}.set(h, unit);
  }
  if (thread_index() != 0) return;
  Column{args.one, entry}.set(0, 1);
  if (for_atoms) Column{args.score_unit, entry}.set(0, reciprocal(lift * lift));
}
