// What the backward kernels need for each query: the softmax's reference and 1 / sum, and
// delta = grad_out . out. Also the gate's gradient, and the gradient before the gate.
// One thread serves one query, and neighbouring threads serve its heads.

KERNEL(kHelperThreads, 1) KERNEL_NAME(ARGS) {
  const Args& args = in_place(parameter);
  const int padded = round_up(args.queries, kStep);
  u32 block = block_index();
  u32 item =
      take(block, ceil_div(padded * args.heads, kHelperThreads)) * kHelperThreads + thread_index();
  Plane plane = nth_plane(block, {args.outers, args.inners, args.rows, 1}, false);
  plane.head = take(item, args.heads);
  const int query = static_cast<int>(item);
  if (query >= padded || plane.outer >= args.outers) return;

  // An infinite reference gives the queries past the end a probability of zero.
  float reference = infinity(), inverse_sum = 0, delta = 0;
  if (query < args.queries) {
    const float* stats = static_cast<const float*>(args.stats.data) +
                         plane_offset(args.stats, plane) + query * args.stats.position;
    reference = stats[0];
    inverse_sum = stats[args.stats.column];

    const bool aligned = args.gradients_aligned != 0;
    for (int column = 0; column < kHeadDim; column += 8) {
      const auto out = Matrix(args.out, plane).load<8>(query, column, aligned);
      const auto grad = Matrix(args.grad_out, plane).load<8>(query, column, aligned);
      float ungated[8], grad_gate[8], products = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        products = multiply_add(grad[i], out[i], products);
        ungated[i] = grad[i];
      }
      delta += products;
      if (args.gate.data != nullptr) {
        const auto gate = Matrix(args.gate, plane).load<8>(query, column, aligned);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          ungated[i] *= sigmoid(gate[i]);
          grad_gate[i] = grad[i] * out[i] * sigmoid(-gate[i]);
        }
        if (args.grad_gate.data != nullptr) {
          Matrix(args.grad_gate, plane).store(query, column, grad_gate, aligned);
        }
      }
      if (args.grad_ungated.data != args.grad_out.data) {
        Matrix(args.grad_ungated, plane).store(query, column, ungated, aligned);
      }
    }
  }
  float* stats = args.query_stats + plane_number(plane, all_planes(args)) * kStatCount * padded +
                 vector_slot(query);
  stats[0] = reference;
  stats[padded] = inverse_sum;
  stats[padded * Offset{2}] = -delta;
}
