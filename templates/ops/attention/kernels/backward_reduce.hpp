// Adds the partial bias gradients, in a fixed order, over every dimension that the bias was
// broadcast on, and writes them with the caller's type and strides.
#include "templates/ops/attention/kernels/pairs.hpp"

DEVICE void run_kernel(const Args& args) {
  const BatchShape& kept = args.grad_bias_shape;
  const View& view = args.grad_bias;
  const Piece piece(block_index(), view, kept, ceil_div(args.queries, kMmaM), args.keys);
  if (piece.batch.outer >= kept.outers) return;

  const BatchShape partial = {args.outers, args.inners, args.splits, args.heads};
  const BatchShape summed = {partial.outers / kept.outers, partial.inners / kept.inners,
                             partial.rows / kept.rows, partial.heads / kept.heads};
  float sums[Piece::kElements] = {};
  for (int n = 0; n < summed.outers * summed.inners * summed.rows * summed.heads; ++n) {
    const BatchIndex step = nth_matrix(n, summed, false);
    const BatchIndex batch = {piece.batch.outer + step.outer, piece.batch.inner + step.inner,
                              piece.batch.row + step.row, piece.batch.head + step.head};
#pragma unroll
    for (int unit = 0; unit < Piece::kElements / 4; ++unit) {
      const auto array = reinterpret_cast<const AlignedArray<kF32, 4>*>(
          args.bias_partials)[piece.unit(unit, Piece::kElements / 4, batch, partial)];
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[unit * 4 + i] += array[i];
    }
  }

#pragma unroll
  for (int i = 0; i < Piece::kElements; ++i) {
    if (piece.owned(i) >= args.queries || piece.streamed(i) >= args.keys) continue;
    const Offset index = matrix_offset(view, piece.batch) + piece.owned(i) * view.position +
                         piece.streamed(i) * view.column;
    if (args.grad_bias_type == kF32) {
      static_cast<float*>(view.data)[index] = sums[i];
    } else {
      static_cast<u16*>(view.data)[index] = static_cast<u16>(
          args.grad_bias_type == kF16 ? narrow<kF16>(sums[i], 0) : narrow<kBF16>(sums[i], 0));
    }
  }
}
