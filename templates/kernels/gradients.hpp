// What the backward kernels share. With p the softmax and g the gradient before the gate,
//
//   grad_scores = p * (g v^T - delta)
//
// Three kernels each recompute it and sum it along one axis: keys for grad_q, queries for grad_k
// and grad_v, rows for grad_bias. Nothing is added atomically, so every run gives the same bits.

// The statistics of the queries that a wave owns.
struct OwnedStats {
  float values[kStatCount][kTiles][kOwners];

  DEVICE void load(const Args& args, const Plane& plane, int first) {
    const int padded = round_up(query_count(args), kStep);
    const float* stats =
        args.query_stats + plane_number(plane, all_planes(args)) * kStatCount * padded;
#pragma unroll
    for (int i = 0; i < kTiles * kOwners; ++i) {
      const int t = i / kOwners, o = i % kOwners;
      const int query = smaller(first + t * kOwned + owned_index(lane_index(), o), padded - 1);
#pragma unroll
      for (int s = 0; s < kStatCount; ++s) values[s][t][o] = stats[s * padded + vector_slot(query)];
    }
  }

  DEVICE float inverse_sum(int tile, int element) const {
    return values[1][tile][owner_of(element)];
  }

  // Turns one span of scores into their gradients.
  DEVICE void differentiate(Fragment (&scores)[kTiles], const OwnedRows& grad, const char* v,
                            int local) const {
    Fragment slopes[kTiles];
#pragma unroll
    for (int e = 0; e < kTiles * kPerLane; ++e) {
      slopes[e / kPerLane][e % kPerLane] = values[2][e / kPerLane][owner_of(e % kPerLane)];
    }
    grad.dot<Streams::Second>(slopes, v, local);
#pragma unroll
    for (int e = 0; e < kTiles * kPerLane; ++e) {
      const int t = e / kPerLane, i = e % kPerLane;
      scores[t][i] =
          power_of_2(scores[t][i] - values[0][t][owner_of(i)]) * inverse_sum(t, i) * slopes[t][i];
    }
  }
};

// Adds one span of a streamed tile to `sums`, with these weights.
template <typename Copy>
DEVICE void add_span(OwnedSums& sums, const Fragment (&weights)[kTiles], const char* tile,
                     int local) {
#pragma unroll
  for (int first = 0; first < kPerLane; first += 8) {
    Terms<Operand> operands[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; ++t) operands[t] = to_operand(weights[t], first);
    sums.add<Copy>(operands, tile, local + first * 2);
  }
}

DEVICE void store_gradient(const OwnedSums& sums, const Matrix& matrix, int first, int length,
                           float factor) {
  float factors[kOwners];
#pragma unroll
  for (float& f : factors) f = factor;
#pragma unroll
  for (int t = 0; t < kTiles; ++t) sums.store(t, matrix, first + t * kOwned, length, factors);
}
