// grad_k and grad_v: a wave owns keys and streams the queries.

// A wave's keys of one row.
struct KeyRow {
  OwnedRows k, v;
  OwnedSums grad_k, grad_v;
  float masks[kTiles][kOwners] = {};
  bool masked = kDotAccumulates;  // whether any key of the team may have a mask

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
      constexpr int kTeamKeys = kTeamWaves * kTiles * kOwned;
#pragma unroll
      for (int i = 0; !kDotAccumulates && i < kTeamKeys; i += kWaveSize) {
        masked |=
            mask[vector_slot(smaller(first - first % kTeamKeys + i + lane_index(), keys - 1))] != 0;
      }
      masked = any_lane(masked);
    }
  }

  DEVICE void add(const SpanOfScores& span) {
    Fragment p[kTiles], slopes[kTiles];
    differentiate(
        p, slopes, span, k, v, [&](int which, int /*tile*/) LAMBDA { return span.vector(which); },
        [&](int tile) LAMBDA { return spread(masks[tile]); });
    scale_by(slopes, p);
    add_span<Second>(grad_v, p, span.second_tile(), span.local());
    add_span<First>(grad_k, slopes, span.first_tile(), span.local());
  }
};

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  const int queries = query_count(args), keys = key_count(args);
  const Place place = place_of_block(args, block_index(), keys);
  if (place.block_plane.outer >= args.outers) return;

  Ring ring(args, shared);
  Streams streams(args, place.block_plane, place.block_first());
  BiasStream bias(args, place);
  KeyRow rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) rows[r].start(args, place.row(args, r), place.first);

  const bool active = kEvenKV || place.has_work(keys);
  bool any_masked = false;
#pragma unroll
  for (const KeyRow& row : rows) any_masked |= row.masked;
  const auto masked = [&](const char* /*stage*/) LAMBDA { return any_masked; };
  ring.start(args, streams, whole_sequence(queries));
  stream_sequence(args, ring, streams, queries, active, masked, [&](const Step& step) LAMBDA {
    const BiasStep step_bias = bias.next();
#pragma unroll
    for (int i = 0; i < kStepSpans * kRows; ++i) {
      rows[i % kRows].add({args, place, step, step_bias, i % kRows, i / kRows * kSpan});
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
