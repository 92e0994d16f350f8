// A ring of panels on Hopper's bulk copies. The first wave keeps half of the slots filled ahead of
// itself, so the other warpgroups may run as far ahead or behind, and one multiplies while another
// works on its sums.
#include "templates/arch/sm90/tma.hpp"
#include "templates/device/panels.hpp"

#ifdef TMA
template <int kSlots, int kThreadCount>
struct PanelRing<kSlots, kThreadCount, Feed::kBulk> {
  using Cursor = RingCursor<kSlots>;

  char* shared;
  PanelSequence from;
  Cursor put = {0, 1}, get = {0, 0}, done = {0, 0};
  int panel = 0, taken = 0;
  bool fetches = wave_index() == 0;

  DEVICE Barrier* full(int slot) const {
    return reinterpret_cast<Barrier*>(shared + kSlots * kPanelBytes) + slot;
  }
  DEVICE Barrier* empty(int slot) const { return full(kSlots + slot); }

  DEVICE PanelRing(char* memory, const PanelSequence& sequence) : shared(memory), from(sequence) {
    if (const int i = thread_index(); i < 2 * kSlots) {
      init_barrier(full(i), i < kSlots ? 1 : kThreadCount / kWaveSize);
    }
    publish_stage();
    barrier();
    fetch(kSlots / 2);
  }

  DEVICE void fetch(int count) {
#pragma unroll 1
    for (; fetches && count > 0 && from.rounds > 0; --count) {
      wait_for_phase(empty(put.slot), put.parity);
      if (elect()) {
        arrive_expecting(full(put.slot), kPanelBytes);
        copy_bulk(shared + put.slot * kPanelBytes, from.panels + panel * kPanelBytes, kPanelBytes,
                  full(put.slot));
      }
      put.advance();
      if (++panel < from.count) continue;
      panel = 0;
      --from.rounds;
    }
  }

  DEVICE const char* next() {
    wait_for_phase(full(get.slot), get.parity);
    const char* arrived = shared + get.slot * kPanelBytes;
    get.advance();
    ++taken;
    return arrived;
  }

  DEVICE void release() {
    const bool elected = elect();
    for (int i = 0; i < taken; ++i) {
      if (elected) arrive(empty(done.slot));
      done.advance();
    }
    fetch(taken);
    taken = 0;
  }
};
#endif
