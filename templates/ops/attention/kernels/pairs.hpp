// Moves between tensors of query-key pairs, with any strides and type, and fragment order.
#include <arch/layout>

#include "templates/ops/attention/kernels/constants.hpp"

// A thread's elements of an array in fragment order, [matrix][owned tile][unit][lane][16 bytes]:
// those that one lane holds in one step.
struct Piece {
  static constexpr int kElements = kStep / 2;

  BatchIndex batch;  // `outer` is past the last if there is no such piece
  int lane, first_owned, first_streamed;
  Offset step_in_matrix, matrix_steps;

  // Blocks and threads follow the tensor's memory: if heads are innermost there, as they are in a
  // projection's output, neighbouring threads take neighbouring heads.
  DEVICE Piece(u32 block, const View& view, const BatchShape& shape, int tiles, int streamed) {
    const int steps = ceil_div(streamed, kStep);
    const bool heads_inside = view.head < view.column && view.head < view.position;
    const int tile_threads = steps * kWaveSize * shape.heads;
    u32 item =
        take(block, ceil_div(tile_threads, kHelperThreads)) * kHelperThreads + thread_index();
    const bool exists = item < static_cast<u32>(tile_threads);
    const int tile = take(block, tiles);
    batch = nth_matrix(block, {shape.outers, shape.inners, shape.rows, 1}, false);
    if (heads_inside) batch.head = take(item, shape.heads);
    lane = take(item, kWaveSize);
    const int step = heads_inside ? static_cast<int>(item) : take(item, steps);
    if (!heads_inside) batch.head = static_cast<int>(item);
    if (!exists) batch.outer = shape.outers;
    first_owned = tile * kMmaM;
    first_streamed = step * kStep;
    step_in_matrix = static_cast<Offset>(tile) * steps + step;
    matrix_steps = static_cast<Offset>(tiles) * steps;
  }

  DEVICE int owned(int i) const { return first_owned + owned_index(lane, lane_row_of(i)); }
  DEVICE int streamed(int i) const { return first_streamed + streamed_index(lane, i); }

  // The index of one of the piece's units, of which there are `count`.
  DEVICE Offset unit(int which, int count, const BatchIndex& of, const BatchShape& shape) const {
    const Offset step = matrix_number(of, shape) * matrix_steps + step_in_matrix;
    return (step * count + which) * kWaveSize + lane;
  }
};
