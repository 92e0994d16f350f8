// What the backward kernels share. With p the softmax and g the gradient before the gate,
//
//   grad_scores = p * (g v^T - delta)
//
// Three kernels each recompute it and sum it along one axis: keys for grad_q, queries for grad_k
// and grad_v, rows for grad_bias. Nothing is added atomically, so every run gives the same bits.

// One span of p, and of the slopes g v^T - delta. `owned` is q or k, and `other` is g or v.
// stat(which, tile) gives the queries' statistics, and key_mask is as for SpanOfScores::finish.
template <typename Stat, typename... KeyMask>
DEVICE void differentiate(Fragment (&p)[kTiles], Fragment (&slopes)[kTiles],
                          const SpanOfScores& span, const OwnedRows& owned, const OwnedRows& other,
                          Stat stat, KeyMask... key_mask) {
  span.start(p, owned);
#pragma unroll
  for (int t = 0; kDotAccumulates && t < kTiles; ++t) slopes[t] = stat(1, t);
  dot<Second>(slopes, other, span.second_tile(), span.local());
  span.finish(p, key_mask...);
  await(slopes);
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    const Fragment logs = stat(0, t), deltas = stat(1, t);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      p[t][i] = power_of_2(p[t][i] - logs[i]);
      if constexpr (!kDotAccumulates) slopes[t][i] += deltas[i];
    }
  }
}

// A value for each owned position, repeated for its elements.
DEVICE Fragment spread(const float (&values)[kOwners]) {
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) fragment[i] = values[owner_of(i)];
  return fragment;
}

DEVICE void scale_by(Fragment (&slopes)[kTiles], const Fragment (&p)[kTiles]) {
#pragma unroll
  for (int e = 0; e < kTiles * kPerLane; ++e)
    slopes[e / kPerLane][e % kPerLane] *= p[e / kPerLane][e % kPerLane];
}

// The statistics of the queries that a wave owns.
struct OwnedStats {
  float values[kStatCount][kTiles][kOwners];

  static DEVICE const float* find(const Args& args, const Plane& plane) {
    return args.query_stats +
           plane_number(plane, args) * kStatCount * round_up(query_count(args), kStep);
  }

  DEVICE void load(const Args& args, const float* stats, int first) {
    const int padded = round_up(query_count(args), kStep);
#pragma unroll
    for (int i = 0; i < kTiles * kOwners; ++i) {
      const int t = i / kOwners, o = i % kOwners;
      const int query = smaller(first + t * kOwned + owned_index(lane_index(), o), padded - 1);
#pragma unroll
      for (int s = 0; s < kStatCount; ++s) values[s][t][o] = stats[s * padded + vector_slot(query)];
    }
  }

  DEVICE Fragment operator()(int which, int tile) const { return spread(values[which][tile]); }
};

DEVICE void store_gradient(OwnedSums& sums, const Matrix& matrix, int first, int length,
                           float factor) {
  float factors[kOwners];
#pragma unroll
  for (float& f : factors) f = factor;
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    sums.scale(t, factors);
    sums.store(t, matrix, first + t * kOwned, length);
  }
}
