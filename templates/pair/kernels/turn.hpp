// A copy from a tensor with dense columns to one with dense positions, through shared memory. A
// position has one factor.
#include "templates/pair/kernels/copy.hpp"

DEVICE void run_kernel(const Args& args) {
  constexpr int kPitch = kTurnColumns + 1, kItems = kTurnPositions * kTurnColumns;
  SHARED_MEMORY(shared, kTurnPositions * kPitch * 4);
  float* tile = reinterpret_cast<float*>(shared);
  u32 block = block_index();
  const int first_column = take(block, ceil_div(args.columns, kTurnColumns)) * kTurnColumns;
  const int first = take(block, ceil_div(args.padded_positions, kTurnPositions)) * kTurnPositions;
  const Copy copy = {args, nth_matrix(block, args.shape, true)};
  if (copy.batch.outer >= args.shape.outers) return;

  // Past the ends the last element is read again, so that all loads can be in flight at once.
  float values[kItems / kHelperThreads];
  const auto read = [&](const View& view, int item) LAMBDA {
    return copy.at<float>(view, smaller(first + item / kTurnColumns, args.positions - 1),
                          smaller(first_column + item % kTurnColumns, args.columns - 1));
  };
  for_each_item<kItems, kHelperThreads>([&](int round, int item)
                                            LAMBDA { values[round] = read(args.from, item); });
  if (args.gate.data != nullptr) {
    for_each_item<kItems, kHelperThreads>(
        [&](int round, int item) LAMBDA { values[round] *= sigmoid(read(args.gate, item)); });
  }
  for_each_item<kItems, kHelperThreads>([&](int round, int item) LAMBDA {
    tile[item / kTurnColumns * kPitch + item % kTurnColumns] = values[round];
  });
  const int own = thread_index() % kTurnPositions, position = first + own;
  const float factor = copy.factor(smaller(position, args.positions - 1), 0);
  barrier();

  for_each_item<kItems, kHelperThreads>([&](int /*round*/, int item) LAMBDA {
    const int column = item / kTurnPositions;
    if (position >= args.padded_positions || first_column + column >= args.columns) return;
    copy.at<float>(args.to, position, first_column + column) =
        position < args.positions ? tile[own * kPitch + column] * factor : 0;
  });
}
