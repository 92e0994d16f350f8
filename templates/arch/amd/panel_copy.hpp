// A Ring's source: one panel after another, through registers that hold STAGES_AHEAD of them.
#include "templates/pipeline/panel.hpp"

template <int kThreadCount>
struct PanelCopy {
  static constexpr bool kAsync = false;
  static constexpr int kBytes = kPanelBytes, kLineUnits = kPanel * 2 / 16;
  static constexpr int kUnits = kPanel * kLineUnits, kRounds = ceil_div(kUnits, kThreadCount);

  PanelSequence from;
  int panel = 0;
  Words<4> held[STAGES_AHEAD][kRounds] = {};

  // The ring starts the last of the first fetches.
  DEVICE explicit PanelCopy(const PanelSequence& sequence) : from(sequence) {
#pragma unroll
    for (int i = 1; i < STAGES_AHEAD; ++i) fetch(nullptr);
  }

  // The padding between lines is left out, so the usual blocks divide a panel evenly. In others
  // some units are copied twice: after a branch, the compiler would wait for every load under way.
  static DEVICE u32 offset_of(int round) {
    constexpr int kPitch = TileShape::pitch(kPanel);
    const u32 thread = thread_index();
    __builtin_assume(thread < kThreadCount);
    const u32 line = (round * (kThreadCount / kLineUnits) + thread / kLineUnits) % kPanel;
    return line * kPitch + thread % kLineUnits * 16;
  }

  // The moves cost nothing in a loop that takes a multiple of STAGES_AHEAD panels.
  DEVICE void fetch(char* /*stage*/) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
#pragma unroll
      for (int i = 1; i < STAGES_AHEAD; ++i) held[i - 1][round].assign(held[i][round]);
      load_global(held[STAGES_AHEAD - 1][round],
                  from.panels + (panel * kPanelBytes + offset_of(round)));
    }
    panel = panel + 1 == from.count ? 0 : panel + 1;
    start_loads();
  }

  DEVICE void commit(char* stage) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
      reinterpret_cast<Words<4>*>(stage + offset_of(round))->assign(held[0][round]);
  }
};
