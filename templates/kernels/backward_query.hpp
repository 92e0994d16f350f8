// grad_q: a wave owns queries and streams the keys.

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  const int queries = query_count(args), keys = key_count(args);
  const Place place = place_of_block(args, block_index(), queries);
  if (place.block_plane.outer >= args.outers) return;

  Ring ring(args, shared);
  Streams streams(args, place.block_plane, place.block_first());
  BiasStream bias(args, place);
  OwnedRows q[kRows], grad[kRows];
  OwnedStats stats[kRows];
  OwnedSums grad_q[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const Plane plane = place.row(args, r);
    q[r].load(Matrix(args.q, plane), place.first, queries);
    grad[r].load(Matrix(args.grad_ungated, plane), place.first, queries);
    stats[r].load(args, OwnedStats::find(args, plane), place.first);
  }

  const bool active = kEvenQ || place.has_work(queries);
  const auto masked = [&](const char* stage) LAMBDA { return is_masked(stage, place.first_row); };
  ring.start(args, streams, whole_sequence(keys));
  stream_sequence(args, ring, streams, keys, active, masked, [&](const Step& step) LAMBDA {
    const BiasStep step_bias = bias.next();
#pragma unroll
    for (int i = 0; i < kStepSpans * kRows; ++i) {
      const int r = i % kRows;
      const SpanOfScores span = {args, place, step, step_bias, r, i / kRows * kSpan};
      Fragment p[kTiles], slopes[kTiles];
      differentiate(p, slopes, span, q[r], grad[r], stats[r]);
      scale_by(slopes, p);
      add_span<First>(grad_q[r], slopes, span.first_tile(), span.local());
    }
  });

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (!place.has_row(args, r)) break;
    store_gradient(grad_q[r], Matrix(args.grad_q, place.row(args, r)), place.first, queries,
                   args.scale);
  }
}
