// Barriers in shared memory, to which Hopper's bulk copies report.
#include "templates/device/basics.hpp"

using Barrier = unsigned long long;

// A place in a ring, and the parity of its barrier's phase.
template <int kSlots>
struct RingCursor {
  int slot, parity;

  DEVICE void advance(int slots = 1) {
    slot += slots;
    if (slot < kSlots) return;
    slot -= kSlots;
    parity ^= 1;
  }
};

#ifndef ATTNJIT_SIMULATOR
// A phase of a barrier ends once `arrivals` threads have arrived and all expected bytes are
// written.
DEVICE void init_barrier(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}
DEVICE void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}
DEVICE void arrive_expecting(Barrier* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Returns once the barrier's current phase, counted from 0, does not have this parity.
DEVICE void wait_for_phase(Barrier* barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
      "bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// Counts in global memory from 0 to period - 1 and round again. Returns the count before.
DEVICE u32 count_round(u32* counter, u32 period) { return atomicInc(counter, period - 1); }
DEVICE u32 from_lane(u32 x, int lane) { return __shfl_sync(~0u, x, lane); }

// Waits for all lanes of the wave, and is true in one of them, always the same.
DEVICE bool elect() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected)::"memory");
  return elected != 0;
}
#endif
