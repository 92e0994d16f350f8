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

  // Sets a panel's elements to value(e), here and no later.
  template <typename Value>
  DEVICE void set(int panel, Value value) {
#pragma unroll
    for (int e = 0; e < kPanelElements; ++e) values[panel][e] = value(e);
#pragma unroll
    for (float& x : values[panel]) complete(x);
  }
};

template <int kType = kF32>
DEVICE StoredFragment<kType> read(const Strip& strip, const View& view, int column) {
  StoredFragment<kType> fragment;
  strip.load(fragment, view, column);
  return fragment;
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

// Rows as an operand. Each has the unit that brings its largest number to between 2^14 and 2^15.
template <int kPanels>
struct ScaledRows {
  OperandTile<Format<kF16, kTerms>, 1, kPanel> tiles[kPanels];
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
      tiles[p].set(0, [&](int e) LAMBDA { return x.values[p][e] * factors[lane_row_of(e)]; });
      tiles[p].await();
    }
  }

  DEVICE float unit(int e) const { return units[lane_row_of(e)]; }
};

// A persistent block: its panels and its strips.
struct RowBlock {
  using Panels = PanelRing<kConfig.slots, kConfig.threads(), feed_for(kConfig.resident)>;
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
  DEVICE Strip nth_strip(u32 number) const {
    const int sample = take(number, args.rows), within = take(number, args.row_strips);
    const int batch = smaller(static_cast<int>(number), args.inners);
    return Strip(args, (batch * args.rows + sample) * args.row_strips + within);
  }

  template <typename Visit>
  DEVICE void for_each_strip(Visit visit) {
    int number = wave_index() / (kStrip / kMmaM) * blocks + static_cast<int>(block_index());
#pragma unroll 1
    for (int left = rounds(); left > 0; --left, number += blocks * kStrips) {
      Strip strip = nth_strip(number);
      if (kConfig.resident && !strip.real) return;
      complete(strip.first);
      visit(strip);
    }
  }

  // Multiplies by the next kPanel rows of the weights, and calls visit(e, sum) for a lane's sums.
  template <int kPanels, typename Visit>
  DEVICE void multiply(ScaledRows<kPanels>& a, Visit visit) {
    using Sums = AccumulatorTile<1, kPanel / kTerms>;
    using Weights = SharedRef<weights_shape(kArch, kTerms)>;
    // A warpgroup's products truncate as they add, so at full precision each panel starts from 0.
    constexpr int kApart = kTerms == 2 && kWarpgroupWaves > 1 ? kPanels : 1;
#pragma unroll
    for (auto& tile : a.tiles) publish_operand(tile);
#pragma unroll
    for (int part = 0; part < kTerms; ++part) {
      Sums sums[kApart];
#pragma unroll
      for (int p = 0; p < kPanels; ++p) {
        if (p < kApart) {
          mma_nt<false>(sums[p % kApart], a.tiles[p], Weights{ring.next(), 0, 0});
        } else {
          mma_nt<true>(sums[0], a.tiles[p], Weights{ring.next(), 0, 0});
        }
#pragma unroll
        for (Fragment& fragment : sums[p % kApart].fragments[0]) complete(fragment);
      }
      ring.refill();
#pragma unroll
      for (Sums& some : sums) mma_wait(some);
      ring.release();
#pragma unroll
      for (int e = 0; e < Sums::kElements; ++e) {
        float sum = sums[0].get(0, e);
#pragma unroll
        for (int p = 1; p < kApart; ++p) sum += sums[p].get(0, e);
        visit(part * Sums::kElements + e, sum);
      }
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
