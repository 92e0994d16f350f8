// What a lane holds of a streamed operand of mma, for one that is kept in that order.
#include <arch/layout>

constexpr int kOperandWords = 4, kOperandLanes = kWaveSize;

// A word has two neighbouring depths of one position.
DEVICE int position_of_word(int lane, int word) { return word / 2 * 8 + lane / 4; }
DEVICE int depth_of_word(int lane, int word) { return word % 2 * 8 + lane % 4 * 2; }

DEVICE Operand as_streamed(const Words<kOperandWords>& stored) { return stored; }
