// What a lane holds of a streamed operand, for one that is kept in that order.
#include <arch/layout>

constexpr int kOperandWords = sizeof(Operand) / 4;
constexpr int kOperandLanes = kArch.doubled_operands ? kMmaN : kWaveSize;  // the others repeat them

// A word has two neighbouring depths of one position.
DEVICE int position_of_word(int lane, int /*word*/) { return slot_line(lane % kMmaN); }
DEVICE int depth_of_word(int lane, int word) { return lane / kMmaN * 8 + word * 2; }

DEVICE Operand as_streamed(const Words<kOperandWords>& stored) { return stored.words; }
