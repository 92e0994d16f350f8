// grad_q: a wave owns queries and streams the keys.

KERNEL(kThreads, kOccupancy) KERNEL_NAME(ARGS) {
  const Args& args = in_place(parameter);
  SHARED_MEMORY(shared, kSharedBytes);
  const int queries = query_count(args), keys = key_count(args);
  const Place place = place_of_block(args, block_index(), queries);
  if (place.block_plane.outer >= args.outers) return;

  Streams streams;
  streams.aim_at_keys(args, place.block_plane);
  const BiasStep::Reader bias_reader(args, args.packed_bias, place.block_plane, place.first);
  BiasStep bias;
  bias.fetch(bias_reader, 0);
  OwnedRows q[kRows], grad[kRows];
  OwnedStats stats[kRows];
  OwnedSums grad_q[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const Plane plane = place.row(args, r);
    q[r].load(Matrix(args.q, plane), place.first, queries);
    grad[r].load(Matrix(args.grad_ungated, plane), place.first, queries);
    stats[r].load(args, plane, place.first);
  }

  const bool active = kEvenQ || place.first < queries;
  stream_sequence(
      shared, streams, keys, active, [&](const char* stage, int local, int position) LAMBDA {
        Fragment start[kStepSpans][kTiles];
        bias.advance(start, args, bias_reader, position, keys);
#pragma unroll
        for (int i = 0; i < kStepSpans * kRows; ++i) {
          const int s = i / kRows, r = i % kRows, stage_row = place.first_row + r;
          const int span = local + s * kSpan;
          Fragment scores[kTiles];
#pragma unroll
          for (int t = 0; t < kTiles; ++t) scores[t] = start[s][t];
          score_keys(scores, args, q[r], place.row(args, r), place.first, stage, stage_row, span,
                     position + s * kSpan);
          stats[r].differentiate(scores, grad[r], Streams::second_tile(stage, stage_row), span);
          add_span<Streams::First>(grad_q[r], scores, Streams::first_tile(stage, stage_row), span);
        }
      });

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (!place.has_row(args, r)) break;
    store_gradient(grad_q[r], Matrix(args.grad_q, place.row(args, r)), place.first, queries,
                   args.scale);
  }
}
