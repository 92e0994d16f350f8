// A persistent block of a pair layer: its weights, its strips, the norm and the residual.
#include <arch/strip_buffers>

#include "templates/pair/kernels/strip.hpp"
#include "templates/tile/reductions.hpp"

// The generator defines kConfig here.
#include <configuration>

constexpr int kStorage = kConfig.storage, kChannels = kConfig.channels, kHidden = kConfig.hidden;
constexpr int kChannelPanels = kChannels / kPanel, kHiddenPanels = kHidden / kPanel;
constexpr int kSharedBytes = kConfig.shared_bytes();
constexpr bool kBuffersOther = kConfig.other_bytes != 0;

// kGateGain x sigmoid(gate), where `unit` is what gate_unit() gives for the gate's matrix. A tanh
// is half of the work, and its 11 bits are lost in a result of bfloat16.
constexpr bool kGatesByTanh = !AMD && kStorage == kBF16;
constexpr float kGateGain = kGatesByTanh ? 2 : 1;
DEVICE float gated(float x, float gate, float unit) {
  if constexpr (kGatesByTanh) return multiply_add(x, rough_tanh(gate * unit), x);
  return x * reciprocal(1 + power_of_2(gate * unit));
}

struct Block {
  using Ring = PanelRing<kConfig.slots, kConfig.threads(), feed_for(kConfig.resident)>;
  static constexpr int kStrips = kConfig.block_strips();
  using InputBuffer = LineBuffer<kStorage, kChannels, kConfig.x_copies>;
  using OwnConstants = NormsAndUnits<kConfig.norm_width>;

  const LayerArgs& args;
  int blocks;
  InputBuffer x_buffer;
  char* other_buffer;
  const OwnConstants& constants;
  Ring ring;

  static DEVICE int strip_in_block() { return wave_index() / (kStrip / kMmaM); }

  static DEVICE const OwnConstants& copy_constants(const LayerArgs& args, char* shared) {
    char* to = shared + kConfig.constants_offset();
    for_each_item<sizeof(OwnConstants) / 16, kConfig.threads()>([&](int /*round*/, u32 i) LAMBDA {
      constexpr u32 kKept = kConfig.norm_width / 4, kLeftOut = kMaxWidth / 4 - kKept;  // of a norm
      load_global(reinterpret_cast<Words<4>*>(to)[i],
                  reinterpret_cast<const Words<4>*>(args.constants) + (i + i / kKept * kLeftOut));
    });
    return *reinterpret_cast<const OwnConstants*>(to);
  }

  DEVICE Block(const LayerArgs& given, char* shared)
      : args(given),
        blocks(kConfig.block_count(given)),
        x_buffer(start_input(shared + kConfig.buffers_offset(strip_in_block()))),
        other_buffer(shared + kConfig.buffers_offset(strip_in_block()) + kConfig.x_bytes()),
        constants(copy_constants(given, shared)),
        ring(shared, {given.panels, given.panel_count, rounds()}) {}

  // The first strip arrives while the weights do.
  DEVICE InputBuffer start_input(char* memory) const {
    const InputBuffer buffer(memory);
    if constexpr (kConfig.x_copies > 0) buffer.start(strip_at(first_number()), args.x);
    return buffer;
  }

  DEVICE int rounds() const {
    return ceil_div(args.strips() - static_cast<int>(block_index()), blocks * kStrips);
  }
  DEVICE float unit(int matrix) const { return constants.units[matrix]; }
  DEVICE float gate_unit(int matrix) const {
    return unit(matrix) * (kGatesByTanh ? 0.5f : -kLog2E);
  }

  DEVICE int first_number() const {
    return strip_in_block() * blocks + static_cast<int>(block_index());
  }
  DEVICE Strip strip_at(int number) const { return {args, number, kBuffersOther ? 8 : 1}; }

  // Calls visit(strip, the next one). The last round's strips are spread over all blocks.
  template <typename Visit>
  DEVICE void for_each_strip(Visit visit) {
    int number = first_number();
    Strip next = strip_at(number);
#pragma unroll 1
    for (int left = rounds(); left > 0 && (next.real || !kConfig.resident); --left) {
      Strip strip = next;
      complete(strip.first);
      number += blocks * kStrips;
      next = strip_at(number);
      visit(strip, next);
    }
  }

  template <int kCount, int kType>
  DEVICE void normalise(PanelOperand (&y)[kCount], StoredFragment<kType> (&x)[kCount], int norm,
                        float eps) const {
    const auto for_each_element = [&](auto visit) LAMBDA {
#pragma unroll
      for (StoredFragment<kType>& part : x) {
#pragma unroll
        for (int e = 0; e < kPanelElements; ++e) visit(e, part[e]);
        if constexpr (kCount > 2) part.forget();
      }
    };
    const RowStatistics<kCount * kPanel> statistics(for_each_element, eps);
#pragma unroll
    for (int i = 0; i < kCount * kPanelAccesses; ++i) {
      const int p = i / kPanelAccesses, r = i % kPanelAccesses;
      AlignedArray<kF32, 8> affine[2];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        affine[j].assign(*reinterpret_cast<const AlignedArray<kF32, 8>*>(constants.norms[norm][j] +
                                                                         first_channel(i)));
      }
      set_elements<8 * kRowsPerLane>(y[p], r * 8 * kRowsPerLane, [&](int e) LAMBDA {
        const float value = statistics.standardise(e, x[p][r * 8 * kRowsPerLane + e]);
        return multiply_add(value, affine[0][index_of(e)], affine[1][index_of(e)]);
      });
    }
  }

  // The first norm's result.
  DEVICE void read_input(PanelOperand (&y)[kChannelPanels], const Strip& strip, const Strip& next) {
    if constexpr (kConfig.x_copies > 0) {
      StoredFragment<kStorage> arrays[kChannelPanels];
      x_buffer.receive();
#pragma unroll
      for (int p = 0; p < kChannelPanels; ++p) x_buffer.load(arrays[p], p * kPanel);
      x_buffer.start(next, args.x);
      normalise(y, arrays, 0, args.eps);
    } else {
      read_unbuffered(y, strip, next);
    }
  }

  DEVICE void read_unbuffered(PanelOperand (&y)[kChannelPanels], const Strip& strip,
                              const Strip& next) const {
    StoredFragment<kStorage> arrays[kChannelPanels];
#pragma unroll
    for (int p = 0; p < kChannelPanels; ++p) strip.load(arrays[p], args.x, p * kPanel);
    next.prefetch_lines<kStorage, kChannels>(args.x);
    constexpr int kLineChannels = kStorage == kF32 ? 32 : 64, kLines = kChannels / kLineChannels;
    Touch<kConfig.touches ? ceil_div(kLines, kLanesPerRow) : 0> touch([&](int i) LAMBDA {
      const int line = (i * kLanesPerRow + lane_in_row()) % kLines;
      return Strip::Lines<kStorage>(args.x, next.batch)
          .address(next.position(0), line * kLineChannels);
    });
    normalise(y, arrays, 0, args.eps);
    touch.end();
  }

  DEVICE StoredFragment<kStorage> residual(const Strip& strip, int channel) const {
    StoredFragment<kStorage> arrays = {};
    if (args.residual == 0) return arrays;
    if constexpr (kConfig.x_copies == 2) {
      x_buffer.load(arrays, channel);
    } else {
      strip.load(arrays, args.x, channel);
    }
    return arrays;
  }

  // out = residual + sums * factor(element)
  template <typename Factor>
  DEVICE void write_output(const Strip& strip, int channel,
                           const StoredFragment<kStorage>& residual, const PanelSums& sums,
                           Factor factor) const {
    strip.store<kStorage>(args.out, channel, [&](int e) LAMBDA {
      return multiply_add(sums.get(0, e), factor(e), residual[e]);
    });
  }
};
