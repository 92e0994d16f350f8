// What `project` and `finish` share. A wave owns whole rows of atoms, as in a pair layer, so it can
// measure a row before that becomes an operand.
#include "templates/device/square_root.hpp"
#include "templates/ops/atom_transformer/kernels/args.hpp"
#include "templates/pair/kernels/strip.hpp"

using namespace attnjit::kernels::atoms;
using Args = RowArgs;

// The generator defines kConfig here.
#include <configuration>

constexpr PanelCounts kCounts = kConfig.counts;
constexpr int kChannels = kCounts.channels, kAcross = kCounts.across(), kTerms = kCounts.terms;
constexpr int kProjectionType = kTerms == 1 ? kF16 : kF32;

// The parts of a row of the modulation, each as wide as the channels.
enum AdaLn { kBeforeAttention, kBeforeTransition, kBeforeKeys };
constexpr int kAdaLns = kConfig.key_norm == kQueriesInput ? 2 : 3;
constexpr int scale_column(AdaLn adaln) { return adaln * kChannels; }
constexpr int shift_column(AdaLn adaln) { return (kAdaLns + adaln) * kChannels; }
constexpr int kAttentionGate = 2 * kAdaLns * kChannels,
              kTransitionGate = kAttentionGate + kChannels;

// Which of kPanel channels a lane's element is.
DEVICE int channel_in_panel(int e) { return first_channel(access_of(e)) + index_of(e); }

// Sets kCount values from `first` on to value(their index). They are computed here and no later, a
// few at a time, so that what they come from takes few registers.
template <int kCount, typename Value>
DEVICE void set_values(float (&values)[kPanelElements], int first, Value value) {
  constexpr int kAtOnce = 8;
#pragma unroll
  for (int some = first; some < first + kCount; some += kAtOnce) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) values[some + i] = value(some + i);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) complete(values[some + i]);
  }
}

// A lane's part of rows that are kPanels times kPanel wide.
template <int kPanels>
struct Rows {
  float values[kPanels][kPanelElements];

  // Calls visit(value, lane row).
  template <typename Visit>
  DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kPanels * kPanelElements; ++i) {
      visit(values[i / kPanelElements][i % kPanelElements], lane_row_of(i % kPanelElements));
    }
  }

  template <typename Value>
  DEVICE void set(int panel, Value value) {
    set_values<kPanelElements>(values[panel], 0, value);
  }
};

// Each call works its addresses out anew, which else would hold registers all through the kernel.
template <int kType = kF32>
DEVICE StoredFragment<kType> read(Strip strip, const View& view, int column) {
  complete(strip.first);
  StoredFragment<kType> fragment;
  strip.load(fragment, view, column);
  return fragment;
}

template <int kType = kF32>
DEVICE void write(Strip strip, const View& view, int column,
                  const float (&values)[kPanelElements]) {
  complete(strip.first);
  strip.store<kType>(view, column, [&](int e) LAMBDA { return values[e]; });
}

DEVICE void prefetch_channels(const Strip& strip, View view, int column) {
  view.data = static_cast<float*>(view.data) + column;
  strip.prefetch_lines<kF32, kChannels>(view);
}

DEVICE Rows<kAcross> read_rows(const Strip& strip, const View& view) {
  Rows<kAcross> x;
#pragma unroll
  for (int p = 0; p < kAcross; ++p) {
    const auto stored = read(strip, view, p * kPanel);
#pragma unroll
    for (int e = 0; e < kPanelElements; ++e) x.values[p][e] = stored[e];
  }
  return x;
}

// x = norm(x) * scale + shift
DEVICE void modulate(Rows<kAcross>& x, const Args& args, const Strip& strip, AdaLn adaln) {
  constexpr float kShare = 1.0f / kChannels;
  float means[kRowsPerLane] = {}, gains[kRowsPerLane] = {};
  x.for_each([&](float value, int r) LAMBDA { means[r] += value; });
#pragma unroll
  for (float& mean : means) mean = sum_across_row(mean) * kShare;
  x.for_each([&](float& value, int r) LAMBDA {
    value -= means[r];
    gains[r] = multiply_add(value, value, gains[r]);
  });
#pragma unroll
  for (float& gain : gains) gain = inverse_square_root(sum_across_row(gain) * kShare + args.eps);
#pragma unroll
  for (int p = 0; p < kAcross; ++p) {
    const auto scale = read(strip, args.modulation, scale_column(adaln) + p * kPanel);
    const auto shift = read(strip, args.modulation, shift_column(adaln) + p * kPanel);
    x.set(p, [&](int e) LAMBDA {
      return multiply_add(x.values[p][e] * gains[lane_row_of(e)], scale[e], shift[e]);
    });
  }
}

// AMD's compiler loads all of a product's weights before it multiplies, so there a panel's depth is
// taken in pieces.
constexpr int kPieceDepth = AMD ? kMmaN : kPanel, kPieces = kPanel / kPieceDepth;
using Term = OperandTile<Format<kF16, 1>, 1, kPieceDepth>[kPieces];

// Rows as an operand. Each has the unit that brings its largest number to between 2^14 and 2^15.
template <int kPanels>
struct ScaledRows {
  Term terms[kPanels][kTerms];
  float units[kRowsPerLane] = {};

  DEVICE explicit ScaledRows(Rows<kPanels>& x) {
    x.for_each([&](float value, int r) LAMBDA { units[r] = larger(units[r], magnitude(value)); });
    float factors[kRowsPerLane];
#pragma unroll
    for (int r = 0; r < kRowsPerLane; ++r) {
      const float top = larger(max_across_row(units[r]), 0x1p-100f);
      units[r] = as_float(as_bits(top) & 0x7f800000u) * 0x1p-14f;
      factors[r] = reciprocal(units[r]);
    }
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
#pragma unroll
      for (int e = 0; e < kPanelElements; e += 2) {
        const float factor = factors[lane_row_of(e)];
        u32 pairs[kTerms];
        Format<kF16, kTerms>::split(pairs, x.values[p][e] * factor, x.values[p][e + 1] * factor);
#pragma unroll
        for (int t = 0; t < kTerms; ++t) {
          terms[p][t][e / 8 * kMmaK / kPieceDepth]
              .words[0][e / 8 % (kPieceDepth / kMmaK)][0][e % 8 / 2] = pairs[t];
        }
      }
#pragma unroll
      for (int i = 0; i < kTerms * kPieces; ++i) terms[p][i / kPieces][i % kPieces].await();
    }
  }

  DEVICE float unit(int e) const { return units[lane_row_of(e)]; }
};

// A persistent block: its panels and its strips.
struct RowBlock {
  using Panels = PanelRing<kConfig.slots, kConfig.threads(), feed_for(kConfig.resident)>;
  using Sums = AccumulatorTile<1, kPanel / kTerms>;
  static constexpr int kStrips = kConfig.block_strips();

  const Args& args;
  int blocks;
  Panels ring;

  // It has a barrier, after which all threads see what each wrote to shared memory before.
  DEVICE RowBlock(const Args& given, char* shared)
      : args(given),
        blocks(kConfig.block_count(given)),
        ring(shared, {given.panels, given.panel_count, rounds()}) {}

  DEVICE int rounds() const {
    return ceil_div(args.strips() - static_cast<int>(block_index()), blocks * kStrips);
  }

  // The samples of the same atoms are neighbours, so that a cache holds their modulation.
  DEVICE Strip nth_strip(int number) const {
    // AMD's compiler would keep the inverse of each divisor in a register.
    int samples = args.rows, row_strips = args.row_strips();
    complete(samples);
    complete(row_strips);
    u32 rest = smaller(number, args.strips() - 1);
    const int sample = take(rest, samples), within = take(rest, row_strips);

    LayerArgs one_strip = {{1, 1, 1, 1}};
    one_strip.length = args.length;
    Strip strip(one_strip, 0);
    strip.batch = {0, uniform(static_cast<int>(rest)), uniform(sample), 0};
    strip.first += within * kStrip;
    strip.real = number < args.strips();
    return strip;
  }

  template <typename Visit>
  DEVICE void for_each_strip(Visit visit) {
    int number = wave_index() / (kStrip / kMmaM) * blocks + static_cast<int>(block_index());
#pragma unroll 1
    for (int left = rounds(); left > 0; --left, number += blocks * kStrips) {
      const Strip strip = nth_strip(number);
      if (kConfig.resident && !strip.real) return;
      visit(strip);
    }
  }

  // With the next panel, the smallest products first.
  DEVICE void start_products(Sums& sums, const Term (&a)[kTerms], bool accumulates) {
    const char* panel = ring.next();
#pragma unroll
    for (int i = 0; i < kTerms * kPieces; ++i) {
      const int order = kTerms - 1 - i / kPieces, piece = i % kPieces;
      for_each_product<false>(order, [&](int own, int other) LAMBDA {
        const PanelRef weights = {panel, piece * kPieceDepth * 2, other * kPanel / kTerms};
        accumulates ? mma_nt<true>(sums, a[own][piece], weights)
                    : mma_nt<false>(sums, a[own][piece], weights);
        accumulates = true;
#pragma unroll
        for (Fragment& fragment : sums.fragments[0]) complete(fragment);
      });
    }
  }

  // Multiplies by the next kPanel rows of the weights, and sets a lane's values to result(e, sum).
  template <int kPanels, typename Result>
  DEVICE void multiply(ScaledRows<kPanels>& a, float (&values)[kPanelElements], Result result) {
    // Matrix cores may truncate as they add, so at full precision each panel starts from 0.
    constexpr int kApart = kTerms == 2 ? kPanels : 1;
#pragma unroll
    for (int i = 0; i < kPanels * kTerms; ++i) publish_operand(a.terms[i / kTerms][i % kTerms][0]);
#pragma unroll
    for (int part = 0; part < kTerms; ++part) {
      Sums sums[kApart];
#pragma unroll
      for (int p = 0; p < kPanels; ++p) start_products(sums[p % kApart], a.terms[p], p >= kApart);
      ring.refill();
#pragma unroll
      for (Sums& some : sums) mma_wait(some);
      ring.release();
      set_values<Sums::kElements>(values, part * Sums::kElements, [&](int e) LAMBDA {
        float sum = sums[0].get(0, e % Sums::kElements);
#pragma unroll
        for (int p = 1; p < kApart; ++p) sum += sums[p].get(0, e % Sums::kElements);
        return result(e, sum);
      });
    }
  }
};

// Copies from[where(i)] to to[i], for each i below kCount.
template <int kCount, typename Where>
DEVICE void copy_vector(float (&to)[kCount], const float* from, Where where) {
  for_each_item<kCount, kConfig.threads()>([&](int /*round*/, int i)
                                               LAMBDA { to[i] = from[where(i)]; });
}
template <int kCount>
DEVICE void copy_vector(float (&to)[kCount], const float* from) {
  copy_vector(to, from, [](int i) LAMBDA { return i; });
}
