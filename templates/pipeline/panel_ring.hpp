// Products with weights that global memory holds as panels: images of tiles in shared memory, in
// the order of their use. A block goes through the same sequence of panels again and again.
#include <arch/panel_copy>

#include "templates/pipeline/ring.hpp"

// next() gives a panel once it has arrived, refill() follows each product, and release() gives back
// all that next() gave. A constructor has a barrier.
enum class Feed { kResident, kThroughRegisters, kBulk };
template <int kSlots, int kThreadCount, Feed kHow>
struct PanelRing;

template <int kSlots, int kThreadCount>
struct PanelRing<kSlots, kThreadCount, Feed::kResident> {
  const char* shared;
  int count, slot = 0;

  DEVICE PanelRing(char* memory, const PanelSequence& from) : shared(memory), count(from.count) {
    if constexpr (kArch.async_copies) {
      copy_at_once(memory, from.panels);
    } else {
      copy_through_registers(memory, from.panels);
    }
    publish_stage();
    barrier();
  }

  template <typename Byte>
  DEVICE void copy_at_once(Byte* memory, const char* panels) const {
#pragma unroll 4
    for (int unit = thread_index(); unit < count * kPanelUnits; unit += kThreadCount)
      copy_async(memory + unit * 16, panels + unit * 16, true);
    commit_copies();
    wait_for_copies<0>();
  }

  DEVICE void copy_through_registers(char* memory, const char* panels) const {
    constexpr int kBatch = 8;  // loads in flight
    const int last = count * kPanelUnits - 1;
#pragma unroll 1
    for (int first = thread_index(); first <= last; first += kBatch * kThreadCount) {
      Words<4> units[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        load_global(units[i], panels + smaller(first + i * kThreadCount, last) * 16);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int unit = first + i * kThreadCount;
        if (unit <= last) reinterpret_cast<Words<4>*>(memory)[unit].assign(units[i]);
      }
    }
  }

  DEVICE const char* next() {
    const char* panel = shared + slot * kPanelBytes;
    slot = slot + 1 == count ? 0 : slot + 1;
    return panel;
  }
  DEVICE void refill() {}
  DEVICE void release() {}
};

template <int kSlots, int kThreadCount>
struct PanelRing<kSlots, kThreadCount, Feed::kThroughRegisters> {
  Ring<PanelCopy<kThreadCount>, 2> ring;

  DEVICE PanelRing(char* memory, const PanelSequence& sequence) : ring(memory, sequence) {
    barrier();
  }

  DEVICE const char* next() {
    mma_wait();
    ring.slot ^= 1;  // one instruction, where advance() has several
    return ring.receive();
  }
  DEVICE void refill() {}
  DEVICE void release() {}
};

constexpr Feed feed_for(bool resident) {
#ifdef TMA
  if (!resident) return Feed::kBulk;
#endif
  return resident ? Feed::kResident : Feed::kThroughRegisters;
}

// sums += a w^T, or sums = a w^T, for the ring's next panel. Left to itself, the compiler for AMD
// would put off the products of several panels, and keep their operands in registers.
template <bool kAccumulate, typename Ring>
DEVICE void multiply_panel(Ring& ring, PanelSums& sums, const PanelOperand& a) {
  mma_nt<kAccumulate>(sums, a, PanelRef{ring.next(), 0, 0});
#pragma unroll
  for (Fragment& fragment : sums.fragments[0]) complete(fragment);
}

// sums = a w^T, for the next panels of the ring side by side.
template <typename Ring, int kCount>
DEVICE void project(Ring& ring, PanelSums& sums, PanelOperand (&a)[kCount]) {
#pragma unroll
  for (PanelOperand& operand : a) publish_operand(operand);
  multiply_panel<false>(ring, sums, a[0]);
#pragma unroll
  for (int i = 1; i < kCount; ++i) multiply_panel<true>(ring, sums, a[i]);
  ring.refill();
  mma_wait(sums);
  ring.release();
}

// sums += a w^T, for the next panels of the ring one below the other. Leaving them in flight makes
// ptxas serialise every product of the loop.
template <typename Ring, int kCount>
DEVICE void add_projection(Ring& ring, PanelSums (&sums)[kCount], PanelOperand& a) {
  publish_operand(a);
#pragma unroll
  for (PanelSums& sum : sums) multiply_panel<true>(ring, sum, a);
  ring.refill();
#pragma unroll
  for (PanelSums& sum : sums) mma_wait(sum);
  ring.release();
}
