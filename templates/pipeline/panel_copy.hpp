// A Ring's source: one panel after another, through registers.
#include "templates/pipeline/panel.hpp"

template <int kThreadCount>
struct PanelCopy {
  static constexpr bool kAsync = false;
  static constexpr int kBytes = kPanelBytes, kRounds = ceil_div(kPanelUnits, kThreadCount);

  PanelSequence from;
  int panel = 0;
  Words<4> held[kRounds];

  DEVICE explicit PanelCopy(const PanelSequence& sequence) : from(sequence) {}

  // Threads past the end load too: behind a branch, the compiler would wait for the load at once.
  DEVICE void fetch(char* /*stage*/) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int unit = smaller(round * kThreadCount + thread_index(), kPanelUnits - 1);
      load_global(held[round], from.panels + panel * kPanelBytes + static_cast<u32>(unit * 16));
    }
    panel = panel + 1 == from.count ? 0 : panel + 1;
  }

  DEVICE void commit(char* stage) const {
    for_each_item<kPanelUnits, kThreadCount>([&](int round, u32 unit) LAMBDA {
      reinterpret_cast<Words<4>*>(stage)[unit].assign(held[round]);
    });
  }
};
