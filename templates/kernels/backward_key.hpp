// grad_k and grad_v: a wave owns keys and streams the queries.

// A wave's keys of one row.
struct KeyRow {
  OwnedRows k, v;
  OwnedSums grad_k, grad_v;
  float masks[kTiles][kOwners] = {};

  DEVICE void start(const Args& args, const Plane& plane, int first) {
    const int keys = key_count(args);
    k.load(Matrix(args.k, plane), first, keys);
    v.load(Matrix(args.v, plane), first, keys);
    if constexpr (!kPairMask) {
      const float* mask = static_cast<const float*>(args.packed_mask.by_query) +
                          plane_number(plane, args.packed_mask.planes) * round_up(keys, kStep);
#pragma unroll
      for (int i = 0; i < kTiles * kOwners; ++i) {
        const int key = first + i / kOwners * kOwned + owned_index(lane_index(), i % kOwners);
        masks[i / kOwners][i % kOwners] = mask[vector_slot(smaller(key, keys - 1))];
      }
    }
  }

  // Adds one span of queries. The scores start out as the bias.
  DEVICE void add(Fragment (&scores)[kTiles], const Args& args, const Plane& plane, int first,
                  const char* stage, int stage_row, int local, int position) {
    const char* q = Streams::first_tile(stage, stage_row);
    const char* grad = Streams::second_tile(stage, stage_row);
    const char* stats = Streams::row_vectors(stage, stage_row);
    k.dot<Streams::First>(scores, q, local);
    Fragment slopes[kTiles];
#pragma unroll
    for (Fragment& slope : slopes) slope = VectorCopy::load(stats, 2, local);
    v.dot<Streams::Second>(slopes, grad, local);

    const Fragment references = VectorCopy::load(stats, 0, local);
    const Fragment inverse_sums = VectorCopy::load(stats, 1, local);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      Fragment mask;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) mask[i] = masks[t][owner_of(i)];
      finish_scores(scores[t], args, mask, plane, first, t, position);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        scores[t][i] = power_of_2(scores[t][i] - references[i]) * inverse_sums[i];
        slopes[t][i] *= scores[t][i];
      }
    }
    add_span<Streams::Second>(grad_v, scores, grad, local);
    add_span<Streams::First>(grad_k, slopes, q, local);
  }
};

KERNEL(kThreads, kOccupancy) KERNEL_NAME(ARGS) {
  const Args& args = in_place(parameter);
  SHARED_MEMORY(shared, kSharedBytes);
  const int queries = query_count(args), keys = key_count(args);
  const Place place = place_of_block(args, block_index(), keys);
  if (place.block_plane.outer >= args.outers) return;

  Streams streams;
  streams.first.aim(args, args.q, place.block_plane);
  streams.second.aim(args, args.grad_ungated, place.block_plane);
  streams.vectors.aim(args, args.query_stats, all_planes(args), place.block_plane, queries);
  const BiasStep::Reader bias_reader(args, args.packed_bias, place.block_plane, place.first);
  BiasStep bias;
  bias.fetch(bias_reader, 0);
  KeyRow rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) rows[r].start(args, place.row(args, r), place.first);

  const bool active = kEvenKV || place.first < keys;
  stream_sequence(shared, streams, queries, active,
                  [&](const char* stage, int local, int position) LAMBDA {
                    Fragment start[kStepSpans][kTiles];
                    bias.advance(start, args, bias_reader, position, queries);
#pragma unroll
                    for (int i = 0; i < kStepSpans * kRows; ++i) {
                      const int s = i / kRows, r = i % kRows;
                      Fragment scores[kTiles];
#pragma unroll
                      for (int t = 0; t < kTiles; ++t) scores[t] = start[s][t];
                      rows[r].add(scores, args, place.row(args, r), place.first, stage,
                                  place.first_row + r, local + s * kSpan, position + s * kSpan);
                    }
                  });

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (!place.has_row(args, r)) break;
    const Plane plane = place.row(args, r);
    store_gradient(rows[r].grad_k, Matrix(args.grad_k, plane), place.first, keys, args.scale);
    store_gradient(rows[r].grad_v, Matrix(args.grad_v, plane), place.first, keys, 1);
  }
}
