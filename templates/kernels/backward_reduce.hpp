// Adds the partial bias gradients, in a fixed order, over every dimension that the bias was
// broadcast on, and writes them with the caller's type and strides.

DEVICE void run_kernel(const Args& args) {
  const Planes& kept = args.grad_bias_planes;
  const View& view = args.grad_bias;
  const Piece piece(block_index(), view, kept, ceil_div(args.queries, kOwned), args.keys);
  if (piece.plane.outer >= kept.outers) return;

  const Planes partial = {args.outers, args.inners, args.splits, args.heads};
  const Planes summed = {partial.outers / kept.outers, partial.inners / kept.inners,
                         partial.rows / kept.rows, partial.heads / kept.heads};
  float sums[Piece::kElements] = {};
  for (int n = 0; n < summed.outers * summed.inners * summed.rows * summed.heads; ++n) {
    const Plane step = nth_plane(n, summed, false);
    const Plane plane = {piece.plane.outer + step.outer, piece.plane.inner + step.inner,
                         piece.plane.row + step.row, piece.plane.head + step.head};
#pragma unroll
    for (int chunk = 0; chunk < Piece::kChunks; ++chunk) {
      const auto run = reinterpret_cast<const Run<kF32, 8>*>(
          args.bias_partials)[piece.run(chunk, plane, partial)];
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[chunk * 8 + i] += run[i];
    }
  }

#pragma unroll
  for (int i = 0; i < Piece::kElements; ++i) {
    if (piece.owned(i) >= args.queries || piece.streamed(i) >= args.keys) continue;
    const Offset index = plane_offset(view, piece.plane) + piece.owned(i) * view.position +
                         piece.streamed(i) * view.column;
    if (args.grad_bias_type == kF32) {
      static_cast<float*>(view.data)[index] = sums[i];
    } else {
      static_cast<u16*>(view.data)[index] = static_cast<u16>(
          args.grad_bias_type == kF16 ? narrow<kF16>(sums[i], 0) : narrow<kBF16>(sums[i], 0));
    }
  }
}
