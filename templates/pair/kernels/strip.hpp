// How a wave reads and writes its part of a strip. A tensor has its channels side by side, or is
// *planar*: float16, with its positions side by side and rows of whole strips.
#include <arch/panel_ring>
#include <arch/planes>

#include "templates/pair/kernels/channels.hpp"

constexpr int kStripThreads = kStrip / kMmaM * kWaveSize;

// A lane's part of kPanel channels, as memory holds them.
template <int kType>
struct StoredFragment {
  // A reference to one of AMD's vectors needs more alignment than an array in memory has.
  alignas(AMD ? 32 : 16) AlignedArray<kType, 8> arrays[kRowsPerLane][kPanelAccesses];

  DEVICE float operator[](int e) const { return arrays[lane_row_of(e)][access_of(e)][index_of(e)]; }

  // Keeps the compiler from holding on to floats that it has made of these.
  DEVICE void forget() {
    for_each_channel_access([&](int o, int r) LAMBDA { complete(arrays[o][r].words); });
  }
};

// Sets kCount elements of an operand from `first` on, to value(0), value(1) and so on. They are
// computed here and no later, so that what they come from takes no more registers.
template <int kCount = kPanelElements, typename Value>
DEVICE void set_elements(PanelOperand& operand, int first, Value value) {
#pragma unroll
  for (int e = 0; e < kCount; e += 2) {
    operand.words[0][(first + e) / 8][0][e % 8 / 2] = pack_f16(value(e), value(e + 1));
  }
#pragma unroll
  for (int e = 0; e < kCount; e += 2) complete(operand.words[0][(first + e) / 8][0][e % 8 / 2]);
}

struct Strip {
  template <int kType>
  using Lines = Matrix<kType, kPanel, true>;

  BatchIndex batch;
  int first;   // the lane's position
  int step;    // to its second: direct planar accesses need 1, and a PlaneBuffer 8
  int length;  // of the row
  bool real;   // else it repeats the last strip, and nothing is stored

  DEVICE Strip(const LayerArgs& args, int number, int row_step = 1)
      : batch(nth_matrix(smaller(number, args.strips() - 1), args, true)),
        first(batch.head * kStrip + wave_index() % (kStrip / kMmaM) * kMmaM +
              owned_index(lane_index(), 0) * (row_step == 1 ? kRowsPerLane : 1)),
        step(row_step),
        length(args.length),
        real(number < args.strips()) {
    batch.head = 0;
  }

  // Positions past the end read as the last one.
  DEVICE bool has(int lane_row) const { return first + lane_row * step < length; }
  DEVICE int position(int lane_row) const { return smaller(first + lane_row * step, length - 1); }

  template <int kType>
  DEVICE void load(StoredFragment<kType>& to, const View& view, int channel) const {
    const Lines<kType> lines(view, batch);
    for_each_channel_access([&](int o, int r) LAMBDA {
      load_global(to.arrays[o][r], lines.address(position(o), channel + first_channel(r)));
    });
  }

  template <int kType, typename Value>
  DEVICE void store(const View& view, int channel, Value value) const {
    const Lines<kType> lines(view, batch);
    for_each_channel_access([&](int o, int r) LAMBDA {
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = value(element_of(o, r, i));
      if (real && has(o)) lines.store(first + o * step, channel + first_channel(r), values);
    });
  }

  template <int kType, int kWidth>
  DEVICE void prefetch_lines(const View& view) const {
    constexpr int kLineChannels = 64 / Lines<kType>::kElementBytes;
    const Lines<kType> lines(view, batch);
#pragma unroll
    for (int i = 0; i < kRowsPerLane * ceil_div(kWidth / kLineChannels, kLanesPerRow); ++i) {
      const int channel = (i / kRowsPerLane * kLanesPerRow + lane_in_row()) * kLineChannels;
      if (channel < kWidth) prefetch(lines.address(position(i % kRowsPerLane), channel));
    }
  }

  DEVICE u16* planar(const View& view, int channel) const {
    return static_cast<u16*>(view.data) + matrix_offset(view, batch) + first +
           times(channel, view.column);
  }

  // From the lane's channel number c to its next one.
  static DEVICE u16* next_plane(u16* plane, const View& view, int c) {
    return settled(plane + (c % 8 == 7 ? kLanesPerRow * 8 - 7 : 1) * view.column);
  }

  // A lane moves kPositions neighbours at a time, or with 0 those that it owns. arrange_planar()
  // must follow.
  template <int kPositions>
  DEVICE void load_planar(StoredFragment<kF16>& to, const View& view, int channel) const {
    u16* from = planar(view, channel + first_channel(0));
    if constexpr (kPositions != 0) {
      return Planes<kPositions>(from, view.column).load(to.arrays[0]);
    }
    u32 bits[kPanelAccesses * 8];
#pragma unroll
    for (int c = 0; c < kPanelAccesses * 8; ++c) {
      bits[c] = load_owned(from);
      from = next_plane(from, view, c);
    }
    for_each_channel_access([&](int o, int r) LAMBDA {
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        const u32 a = bits[r * 8 + 2 * w], b = bits[r * 8 + 2 * w + 1];
        to.arrays[o][r].words[w] = o == 0 ? (a & 0xffffu) | b << 16 : a >> 16 | (b & 0xffff0000u);
      }
    });
  }

  template <int kPositions>
  static DEVICE void arrange_planar([[maybe_unused]] StoredFragment<kF16>& loaded) {
    if constexpr (kPositions != 0) {
#pragma unroll
      for (auto& array : loaded.arrays[0]) Planes<kPositions>::transpose(array);
    }
  }

  // The waves of a strip share out its channels.
  template <int kWidth>
  DEVICE void prefetch_planar(const View& view) const {
#pragma unroll
    for (int i = 0; i < kWidth; i += kStripThreads) {
      const u16* line = planar(view, (i + thread_index() % kStripThreads) % kWidth);
      prefetch(line - first % kStrip);
      prefetch(line - first % kStrip + kStrip / 2);
    }
  }

  // Writes kWidth channels from `channel` on, with zeros past the row's end.
  template <int kPositions, int kWidth, typename Value>
  DEVICE void store_planar(const View& view, int channel, Value value) const {
    if constexpr (kPositions == 0) {
      store_some_planes<kWidth>(view, channel, 0, value);
    } else {
      AlignedArray<kF16, 8> arrays[kWidth / 8 / kLanesPerRow];
#pragma unroll
      for (int e = 0; e < kWidth / kLanesPerRow; e += 2) {
        u32 pair = pack_f16(value(e), value(e + 1));
        complete(pair);  // so that the compiler rounds alike at every width
        arrays[e / 8].words[e % 8 / 2] = has(0) ? pair : 0;
      }
      if (real)
        Planes<kPositions>(planar(view, channel + first_channel(0)), view.column).store(arrays);
    }
  }

  // The same, with each lane's own positions. Unless `end` is 0,
  // channels from there on are dropped.
  template <int kWidth, typename Value>
  DEVICE void store_some_planes(const View& view, int channel, int end, Value value) const {
    u16* to = planar(view, channel + first_channel(0));
    const u32 kept = (has(0) ? 0xffffu : 0) | (has(kRowsPerLane - 1) ? 0xffff0000u : 0);
#pragma unroll
    for (int c = 0; c < ceil_div(kWidth, 8 * kLanesPerRow) * 8; ++c) {
      const int later = c / 8 * kLanesPerRow * 8 + c % 8;
      const u32 bits = pack_f16(value(element_of(0, c / 8, c % 8)),
                                value(element_of(kRowsPerLane - 1, c / 8, c % 8)));
      if (real && (end == 0 || channel + first_channel(0) + later < end))
        store_owned(to, bits & kept);
      to = next_plane(to, view, c);
    }
  }
};

// AMD's prefetch: it loads 8 bytes from each of kCount lines of the cache, at address(0) and so on.
// Nothing waits for them before end().
template <int kCount>
struct Touch {
  // Packed arithmetic names registers in pairs, and would wait for a single one beside its own.
  Words<2> words[kCount > 0 ? kCount : 1];

  template <typename Address>
  DEVICE explicit Touch([[maybe_unused]] Address address) {
#if AMD
#pragma unroll
    for (int i = 0; i < kCount; ++i) load_global(words[i], address(i));
    if (kCount > 0) start_loads();
#endif
  }
  DEVICE void end() {
    if constexpr (kCount > 0) {
#pragma unroll
      for (Words<2>& loaded : words) complete(loaded.words);
    }
  }
};

// A lane's part of the mask. Nothing waits for its loads until a value is asked for.
struct Mask {
  int type;
  u32 bits[kRowsPerLane];

  DEVICE Mask(const LayerArgs& args, const Strip& strip) : type(args.mask_type) {
#pragma unroll
    for (int o = 0; o < kRowsPerLane; ++o) {
      const Offset at =
          matrix_offset(args.mask, strip.batch) + times(strip.position(o), args.mask.position);
      bits[o] = 1;
      if (type == kBool) bits[o] = static_cast<const unsigned char*>(args.mask.data)[at];
      if (type == kF32) bits[o] = static_cast<const u32*>(args.mask.data)[at];
      if (type == kF16 || type == kBF16) bits[o] = static_cast<const u16*>(args.mask.data)[at];
    }
  }

  DEVICE float operator[](int o) const {
    return type == kNone || type == kBool ? (bits[o] != 0 ? 1.0f : 0.0f) : value_of(bits[o], type);
  }
};
