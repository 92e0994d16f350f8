// A ring of panels on Hopper's bulk copies. The waves take turns to fetch, half of the slots ahead,
// so warpgroups may drift as far apart: one multiplies while another works on its sums.
#include "templates/arch/sm90/tma.hpp"
#include "templates/pipeline/panel_ring.hpp"

#ifdef TMA
template <int kSlots, int kThreadCount>
struct PanelRing<kSlots, kThreadCount, Feed::kBulk> {
  using Cursor = RingCursor<kSlots>;

  static constexpr int kWaveCount = kThreadCount / kWaveSize, kAhead = kSlots / 2;
  static_assert(kWaveCount <= kSlots);

  char* shared;
  PanelSequence from;
  int panel = wave_index();   // the next that this wave fetches
  int turn = panel - kAhead;  // the panels that it takes until then
  int taken = 0;
  Cursor put = {panel, 1}, get = {0, 0}, done = {0, 0};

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
    while (turn < 0) refill();
  }

  DEVICE void refill() {
    if (turn >= 0) return;
    turn += kWaveCount;
    if (from.rounds == 0) return;
    wait_for_phase(empty(put.slot), put.parity);
    if (elect()) {
      arrive_expecting(full(put.slot), kPanelBytes);
      copy_bulk(shared + put.slot * kPanelBytes, from.panels + panel * kPanelBytes, kPanelBytes,
                full(put.slot));
    }
    put.advance(kWaveCount);
    panel += kWaveCount;
    if (panel < from.count) return;
    panel -= from.count;
    --from.rounds;
  }

  DEVICE const char* next() {
    wait_for_phase(full(get.slot), get.parity);
    const char* arrived = shared + get.slot * kPanelBytes;
    get.advance();
    ++taken;
    --turn;
    return arrived;
  }

  DEVICE void release() {
    const bool elected = elect();
    for (; taken > 0; --taken) {
      if (elected) arrive(empty(done.slot));
      done.advance();
    }
  }
};
#endif
