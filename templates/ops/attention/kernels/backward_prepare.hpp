// What the backward kernels need for each query: the logarithm of its sum, delta = grad_out . out,
// and the gradient before the gate. Also the gate's own gradient. One thread serves one query, and
// neighbouring threads serve its heads.
//
// In a fully masked row the maximum is so large that it absorbs the logarithm, and P comes out too
// large. The factor that is lost goes into the gradient and delta, which every result is linear in.
#include <arch/layout>

#include "templates/ops/attention/kernels/constants.hpp"

// Writes one query's gradients, and returns its delta.
template <bool kAlignedHere>
DEVICE float prepare_columns(const Args& args, const BatchIndex& batch, int query, float lost) {
  using Matrix = ::Matrix<kStorage, kHeadDim, kAlignedHere>;
  constexpr int kPieces = ceil_div(kHeadDim, 8);
  constexpr int kBatch = !kAlignedHere ? 1 : kPieces % 4 == 0 ? 4 : kPieces % 2 == 0 ? 2 : 1;
  float delta = 0;
#pragma unroll 1
  for (int first = 0; first < kHeadDim; first += kBatch * 8) {
    // All reads come before the first write, which for all the compiler knows could change them.
    AlignedArray<kStorage, 8> outs[kBatch], grads[kBatch];
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      outs[b] = Matrix(args.out, batch).template load<8>(query, first + b * 8);
      grads[b] = Matrix(args.grad_out, batch).template load<8>(query, first + b * 8);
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
        const auto gate = Matrix(args.gate, batch).template load<8>(query, column);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          ungated[i] *= sigmoid(gate[i]);
          grad_gate[i] = grads[b][i] * outs[b][i] * sigmoid(-gate[i]);
        }
        if (args.grad_gate.data != nullptr) {
          Matrix(args.grad_gate, batch).store(query, column, grad_gate);
        }
      }
      Matrix(args.grad_ungated, batch).store(query, column, ungated);
    }
  }
  return delta;
}

DEVICE void run_kernel(const Args& args) {
  const int padded = round_up(args.queries, kStep);
  u32 block = block_index();
  u32 item =
      take(block, ceil_div(padded * args.heads, kHelperThreads)) * kHelperThreads + thread_index();
  BatchIndex batch = nth_matrix(block, {args.outers, args.inners, args.rows, 1}, false);
  batch.head = take(item, args.heads);
  const int query = static_cast<int>(item);
  if (query >= padded || batch.outer >= args.outers) return;

  // An infinite sum gives the queries past the end a softmax of zeros.
  float log_sum = infinity(), delta = 0;
  if (query < args.queries) {
    const float* stats = static_cast<const float*>(args.stats.data) +
                         matrix_offset(args.stats, batch) + query * args.stats.position;
    const float row_max = stats[0], inverse_sum = stats[args.stats.column];
    float lost = 0;
    if (inverse_sum != 0) {
      log_sum = row_max - log_2(inverse_sum) * kLn2 * args.to_units;
      lost = power_of_2((log_sum - row_max) * args.to_base_2) * inverse_sum;
    }

    delta = args.gradients_aligned != 0 ? prepare_columns<true>(args, batch, query, lost)
                                        : prepare_columns<false>(args, batch, query, lost);
  }
  float* stats =
      args.query_stats + matrix_number(batch, args) * kStatCount * padded + vector_slot(query);
  stats[kLogSum * padded] = tame_nan(log_sum);
  stats[kMinusDelta * padded] = tame_nan(-delta);
}
