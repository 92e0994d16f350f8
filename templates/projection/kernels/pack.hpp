// Packs weights, with the scale and shift of their inputs folded in. A block writes one square.
#include "templates/projection/kernels/squares.hpp"

using Args = PackArgs;

constexpr int kRowLanes = kHelperThreads / kSquare;

// Rows past the last repeat it.
struct WeightRow {
  const Args& args;
  int matrix, row;

  DEVICE WeightRow(const Args& given, int number) : args(given) {
    u32 rest = smaller(number, args.rows - 1);
    row = take(rest, args.matrix_rows);
    matrix = static_cast<int>(rest);
  }

  DEVICE float at(const Array& array, int k, float if_absent = 0) const {
    return read(array, offset_of(array, matrix, row, k), if_absent);
  }
  DEVICE float scaled(u32 k) const {
    const float weight = at(args.weight, static_cast<int>(k));
    const float scale = at(args.scale, take(k, args.period), 1);
    return weight * scale * at(args.outer_scale, static_cast<int>(k), 1);
  }
  DEVICE float shifted(int k) const { return at(args.weight, k) * at(args.shift, k); }
};

// Returns the factor that brings the largest weight of the thread's row to between 2^14 and 2^15.
DEVICE float measure(const Args& args, int group, GroupHeader* header) {
  const int output = thread_index() / kRowLanes, number = group * kSquare + output;
  const WeightRow row(args, number);
  float top = 0x1p-100f, offset = 0;
#pragma unroll 2
  for (int first = thread_index() % kRowLanes; first < args.depth; first += kSquare) {
#pragma unroll
    for (int k = first; k != first + kSquare; k += kRowLanes) {
      top = larger(top, magnitude(row.scaled(k)));
      offset += row.shifted(k);
    }
  }
  top = wave_max<kRowLanes>(top);
  offset = wave_sum<kRowLanes>(offset) + row.at(args.bias, row.row);
  const int exponent = exponent_of(top) - 14;
  if (header != nullptr && thread_index() % kRowLanes == 0) {
    // The magnitudes of a normalised row add up to its length at most.
    const float bound = top * static_cast<float>(args.depth) + magnitude(offset);
    if (args.bounds != nullptr) args.bounds[number] = bound;
    const float whole = args.bounds != nullptr ? bound : 1;
    header->units[output] = two_to(exponent) / whole * args.input_unit;
    header->offsets[output] = offset / whole;
  }
  return two_to(-exponent);
}

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSquare * sizeof(float));
  auto* factors = reinterpret_cast<float*>(shared);
  u32 block = block_index();
  const int square = take(block, args.depth / kSquare), group = static_cast<int>(block);
  if (group * kSquare >= args.rows) return;
  char* to = args.packed + times(group, group_bytes(args.depth, args.terms));
  const float factor =
      measure(args, group, square == 0 ? reinterpret_cast<GroupHeader*>(to) : nullptr);
  if (thread_index() % kRowLanes == 0) factors[thread_index() / kRowLanes] = factor;
  barrier();

  constexpr int kWords = kTermOfSquareBytes / 4;
  u32* words = reinterpret_cast<u32*>(to + sizeof(GroupHeader)) + square * args.terms * kWords;
  for_each_item<kWords, kHelperThreads>([&](int /*round*/, u32 item) LAMBDA {
    u32 rest = item;
    const int word = take(rest, kOperandWords), lane = take(rest, kOperandLanes);
    const int fragment = take(rest, kSquareFragments), chunk = static_cast<int>(rest);
    const int output = channel_of(fragment * kMmaN + position_of_word(lane, word));
    const int k = square * kSquare + channel_of(chunk * kMmaK + depth_of_word(lane, word));
    const WeightRow row(args, group * kSquare + output);
    u32 pairs[2];
    LiftedFormat<2>::split(pairs, row.scaled(k) * factors[output],
                           row.scaled(k + 1) * factors[output]);
    words[item] = pairs[0];
    if (args.terms == 2) words[kWords + item] = pairs[1];
  });
}
