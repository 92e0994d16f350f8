// What the backward kernels need for each query: log2 of the softmax's sum, delta = grad_out . out,
// and the gradient before the gate. Also the gate's own gradient. One thread serves one query, and
// neighbouring threads serve its heads.
//
// In a fully masked row the reference is so large that it absorbs the logarithm, and p comes out
// too large. The factor that is lost goes into the gradient and delta, which every result is linear
// in.

// Writes one query's gradients, and returns its delta.
template <bool kAlignedHere>
DEVICE float prepare_columns(const Args& args, const Plane& plane, int query, float lost) {
  constexpr int kPieces = ceil_div(kHeadDim, 8);
  constexpr int kBatch = !kAlignedHere ? 1 : kPieces % 4 == 0 ? 4 : kPieces % 2 == 0 ? 2 : 1;
  float delta = 0;
#pragma unroll 1
  for (int first = 0; first < kHeadDim; first += kBatch * 8) {
    // All reads come before the first write, which for all the compiler knows could change them.
    Run<kStorage, 8> outs[kBatch], grads[kBatch];
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      outs[b] = Matrix(args.out, plane).load<8>(query, first + b * 8, kAlignedHere);
      grads[b] = Matrix(args.grad_out, plane).load<8>(query, first + b * 8, kAlignedHere);
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const int column = first + b * 8;
      float ungated[8], grad_gate[8], products = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        products = multiply_add(grads[b][i], outs[b][i], products);
        ungated[i] = grads[b][i] * lost;
      }
      delta += products * lost;
      if (args.gate.data != nullptr) {
        const auto gate = Matrix(args.gate, plane).load<8>(query, column, kAlignedHere);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          ungated[i] *= sigmoid(gate[i]);
          grad_gate[i] = grads[b][i] * outs[b][i] * sigmoid(-gate[i]);
        }
        if (args.grad_gate.data != nullptr) {
          Matrix(args.grad_gate, plane).store(query, column, grad_gate, kAlignedHere);
        }
      }
      Matrix(args.grad_ungated, plane).store(query, column, ungated, kAlignedHere);
    }
  }
  return delta;
}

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

    delta = args.gradients_aligned != 0 ? prepare_columns<true>(args, plane, query, lost)
                                        : prepare_columns<false>(args, plane, query, lost);
  }
  float* stats =
      args.query_stats + plane_number(plane, args) * kStatCount * padded + vector_slot(query);
  stats[0] = tame_nan(log_sum);
  stats[padded] = tame_nan(-delta);
}
