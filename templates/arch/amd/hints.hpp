// Marks a run of products that reads kOperands from shared memory, for kProducts calls of mma()
// each. The generator defines HINTS as a set of Hint. None changes a value.
#include <arch/layout>

DEVICE void begin_products() {
  if constexpr ((HINTS & kRaisePriority) != 0) __builtin_amdgcn_s_setprio(1);
}

// Tells the scheduler that so many reads come next, and then so many matrix instructions.
template <int kReads, int kInstructions>
DEVICE void schedule_next() {
  constexpr int kMatrixClass = 0x8, kSharedReadClass = 0x100;
  if constexpr (kReads > 0) __builtin_amdgcn_sched_group_barrier(kSharedReadClass, kReads, 0);
  if constexpr (kInstructions > 0)
    __builtin_amdgcn_sched_group_barrier(kMatrixClass, kInstructions, 0);
}

template <int kOperands, int kProducts>
DEVICE void end_products() {
  if constexpr ((HINTS & kReadAhead) != 0) {
    constexpr int kAhead = kOperands < 2 ? kOperands : 2, kReads = sizeof(Operand) / 16;
    constexpr int kInstructions = kProducts * kInstructionsOfMma;
    schedule_next<kAhead * kReads, 0>();
#pragma unroll
    for (int i = kAhead; i < kOperands; ++i) schedule_next<kReads, kInstructions>();
    schedule_next<0, kAhead * kInstructions>();
  }
  if constexpr ((HINTS & kRaisePriority) != 0) __builtin_amdgcn_s_setprio(0);
}
