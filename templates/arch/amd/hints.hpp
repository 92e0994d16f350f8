// Marks a run of products that reads kOperands from shared memory, and calls mma() kProducts
// times. The generator defines HINTS as a set of Hint. None changes a value.
#include <arch/layout>

constexpr int kOperandsAhead = 2, kReadsOfOperand = sizeof(Operand) / 16;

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

// Spreads the instructions evenly over the operands that are left to read.
template <int kOperands, int kInstructions>
DEVICE void schedule_in_turns() {
  if constexpr (kOperands > 0) {
    constexpr int kShare = kInstructions / (kOperands + kOperandsAhead);
    schedule_next<kReadsOfOperand, kShare>();
    schedule_in_turns<kOperands - 1, kInstructions - kShare>();
  } else {
    schedule_next<0, kInstructions>();
  }
}

template <int kOperands, int kProducts>
DEVICE void end_products() {
  if constexpr ((HINTS & kReadAhead) != 0) {
    constexpr int kFirst = kOperands < kOperandsAhead ? kOperands : kOperandsAhead;
    schedule_next<kFirst * kReadsOfOperand, 0>();
    schedule_in_turns<kOperands - kFirst, kProducts * kInstructionsOfMma>();
  }
  if constexpr ((HINTS & kRaisePriority) != 0) __builtin_amdgcn_s_setprio(0);
}
