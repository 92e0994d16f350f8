// What the backward kernels need for each query: log2 of the softmax's sum, delta = grad_out . out,
// and the gradient before the gate. Also the gate's own gradient. One thread serves one query, and
// neighbouring threads serve its heads.
//
// In a fully masked row the reference is so large that it absorbs the logarithm, and p comes out
// too large. The factor that is lost goes into the gradient and delta, which every result is linear
// in.

DEVICE void run_kernel(const Args& args) {
  const int padded = round_up(args.queries, kStep);
  u32 block = block_index();
  u32 item =
      take(block, ceil_div(padded * args.heads, kHelperThreads)) * kHelperThreads + thread_index();
  Plane plane = nth_plane(block, {args.outers, args.inners, args.rows, 1}, false);
  plane.head = take(item, args.heads);
  const int query = static_cast<int>(item);
  if (query >= padded || plane.outer >= args.outers) return;

  // An infinite sum gives the queries past the end a probability of zero.
  float log_sum = infinity(), delta = 0;
  if (query < args.queries) {
    const float* stats = static_cast<const float*>(args.stats.data) +
                         plane_offset(args.stats, plane) + query * args.stats.position;
    const float reference = stats[0], inverse_sum = stats[args.stats.column];
    if (inverse_sum != 0) log_sum = reference - log_2(inverse_sum);
    const float lost = inverse_sum != 0 ? power_of_2(log_sum - reference) * inverse_sum : 0;

    const bool aligned = args.gradients_aligned != 0;
    for (int column = 0; column < kHeadDim; column += 8) {
      const auto out = Matrix(args.out, plane).load<8>(query, column, aligned);
      const auto grad = Matrix(args.grad_out, plane).load<8>(query, column, aligned);
      float ungated[8], grad_gate[8], products = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        products = multiply_add(grad[i], out[i], products);
        ungated[i] = grad[i] * lost;
      }
      delta += products * lost;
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
      Matrix(args.grad_ungated, plane).store(query, column, ungated, aligned);
    }
  }
  float* stats = args.query_stats + plane_number(plane, all_planes(args)) * kStatCount * padded +
                 vector_slot(query);
  stats[0] = tame_nan(log_sum);
  stats[padded] = tame_nan(-delta);
}
