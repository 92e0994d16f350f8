// A warpgroup's strips in shared memory. Inputs are copied there one strip ahead, so that no load
// is waited for.
#include "templates/pair/kernels/strip.hpp"

// For a 16-bit tensor with its channels side by side. Each thread has its own elements there, and
// so needs no barrier. With a second copy, a strip stays readable while the next one arrives.
template <int kType, int kWidth, int kCopies>
struct LineBuffer {
  static constexpr int kBytes = kStrip * kWidth * 2;

  char* own;
  int current = 0, filling = 0;  // offsets of copies

  DEVICE explicit LineBuffer(char* memory) : own(memory + thread_index() % kStripThreads * 16) {}

  DEVICE char* place(int channel, int lane_row, int access) const {
    const int number = (channel / kPanel * kPanelAccesses + access) * kRowsPerLane + lane_row;
    return own + number * kStripThreads * 16;
  }

  DEVICE void start(const Strip& strip, const View& view) const {
    static_assert(kType != kF32 || kCopies == 0);
    if (!strip.real) return;
    asm volatile("" ::: "memory");  // the compiler must not put off a read of the buffer
    const Strip::Lines<kType> lines(view, strip.batch);
#pragma unroll
    for (int channel = 0; channel < kWidth; channel += kPanel) {
      for_each_channel_access([&](int o, int r) {
        copy_async(place(channel, o, r) + filling,
                   lines.address(strip.position(o), channel + first_channel(r)), true);
      });
    }
    commit_copies();
  }

  // Makes the strip that was started last the one that load() reads.
  DEVICE void receive() {
    wait_for_copies<0>();
    current = filling;
    if (kCopies == 2) filling = kBytes - filling;
  }

  DEVICE void load(StoredFragment<kType>& to, int channel) const {
    for_each_channel_access([&](int o, int r) {
      to.arrays[o][r] =
          *reinterpret_cast<const AlignedArray<kType, 8>*>(place(channel, o, r) + current);
    });
  }
};

// For planes. The warpgroup turns a strip here, so that it reads and writes whole lines. By
// itself a wave has only 32 bytes of each.
//
// A line is one channel's 64 positions, in 8 units of 16 bytes. Among 32 channels, line 8w + j has
// the channel of word w and half j % 2 in the lanes j / 2 of a row, and its units are exchanged by
// j.
template <int kWidth>
struct PlaneBuffer {
  static constexpr int kLineBytes = kStrip * 2, kBytes = kWidth * kLineBytes;
  static constexpr int kLinesAtOnce = kStripThreads / 8;  // that the threads copy

  char* memory;
  int thread = thread_index() % kStripThreads;

  // For the matrix instructions: this lane's line of 32 channels, at the positions of a lane row.
  DEVICE char* matrix_line(int access, int lane_row) const {
    const int lane = lane_index(), unit = thread / kWaveSize * kRowsPerLane + lane_row;
    return memory + (access * 32 + lane) * kLineBytes + (unit ^ lane % 8) * 16;
  }

  // Calls copy(unit in shared memory, unit in the planes) for this thread's share.
  template <typename Copy>
  DEVICE void for_each_unit(const Strip& strip, const View& view, int channel, Copy copy) const {
    const int line = thread / 8, j = line % 8, unit = thread % 8;
    u16* first = static_cast<u16*>(view.data) + matrix_offset(view, strip.batch) +
                 strip.first / kStrip * kStrip + unit * 8 +
                 times(channel + j / 2 * 8 + line / 8 * 2 + j % 2, view.column);
#pragma unroll
    for (int i = 0; i < kWidth / kLinesAtOnce; ++i) {
      copy(memory + (i * kLinesAtOnce + line) * kLineBytes + (unit ^ j) * 16,
           first + (i / 2 * 32 + i % 2 * 4) * view.column);
    }
  }

  DEVICE void start(const Strip& strip, const View& view) const {
    if (!strip.real) return;
    for_each_unit(strip, view, 0, [](char* to, const u16* from) { copy_async(to, from, true); });
    commit_copies();
  }

  // Reads the strip that was started last, once each thread has waited for its copies. The buffer
  // is then free.
  template <int kPanels>
  DEVICE void receive(StoredFragment<kF16> (&to)[kPanels]) const {
    warpgroup_barrier();
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
      for_each_channel_access([&](int o, int r) {
        load_matrices_transposed(to[p].arrays[o][r].words, matrix_line(p * kPanelAccesses + r, o));
      });
    }
    warpgroup_barrier();
  }

  // The buffer is free once the warpgroup has passed another barrier.
  template <typename Value>
  DEVICE void store(const Strip& strip, const View& view, int channel, Value value) const {
#pragma unroll
    for (int i = 0; i < kWidth / 32 * kRowsPerLane; ++i) {
      const int o = i % kRowsPerLane, r = i / kRowsPerLane;
      u32 words[4];
#pragma unroll
      for (int w = 0; w < 4; ++w)
        words[w] = pack_f16(value(element_of(o, r, 2 * w)), value(element_of(o, r, 2 * w + 1)));
      store_matrices_transposed(matrix_line(r, o), words);
    }
    warpgroup_barrier();
    for_each_unit(strip, view, channel, [](const char* from, u16* to) {
      store_global(to, *reinterpret_cast<const Words<4>*>(from));
    });
  }
};
