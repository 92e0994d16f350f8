// grad_bias: a block keeps one tile of queries by keys and streams the rows of one split past it.
// The reduce kernel then adds the splits.

// The owned q and gradient of one row. They come through shared memory where copies to it are free.
template <typename Source>
DEVICE OwnedRows load_owned([[maybe_unused]] const Args& args, [[maybe_unused]] const View& view,
                            [[maybe_unused]] const Plane& plane, [[maybe_unused]] const char* stage,
                            int first) {
  OwnedRows rows;
  if constexpr (kStagesOwned) {
#pragma unroll
    for (int i = 0; i < kTiles * kDimChunks; ++i) {
      const int t = i / kDimChunks, chunk = i % kDimChunks;
      rows.chunks[t][chunk].term[0] = Source::Tile::owned(
          stage + Source::kOffset, first % kBlockOwned + t * kOwned, chunk * kChunk);
    }
  } else {
    rows.load(Matrix(view, plane), first, query_count(args));
  }
  return rows;
}

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  const int queries = query_count(args), keys = key_count(args),
            padded_keys = round_up(keys, kStep);
  u32 block = block_index();
  const int first_key = take(block, ceil_div(keys, kBlockStreamed)) * kBlockStreamed;
  const int query_block = take(block, ceil_div(queries, kBlockOwned));
  const Planes splits = {args.outers, args.inners, args.splits, head_count(args)};
  const Plane split = nth_plane(block, splits, true);
  if (split.outer >= args.outers) return;
  const Place place({split.outer, split.inner, split.row * args.rows_per_split, split.head},
                    query_block);
  const int rows = smaller(args.rows_per_split, args.rows - place.block_plane.row);

  Ring ring(args, shared);
  Streams streams(args, place.block_plane, place.block_first());
  const BiasStep::Reader bias_reader(args, args.packed_bias, place.block_plane, place.first);
  BiasStep bias[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    bias[step].fetch(bias_reader, smaller(first_key + step * kStep, padded_keys - kStep));
  }
  OwnedStats next_stats;
  const float* row_stats = OwnedStats::find(args, place.block_plane);
  next_stats.load(args, row_stats, place.first);
  Fragment sums[kSteps * kStepSpans][kTiles] = {};

  // A loop for stages with no mask would keep the bias twice: scaled, and as the mask takes it in.
  const auto masked = [](const char* stage) LAMBDA { return kTerms == 1 || is_masked(stage, 0); };
  ring.start(args, streams, {first_key, 1, rows});
#pragma unroll 1
  for (int row = 0; row < rows; ++row) {
    ring.next_stage(args, streams, masked, [&](const char* stage, bool has_mask) LAMBDA {
      if (!kEvenQ && !place.has_work(queries)) return;
      const Plane plane = place.row(args, row);
      const OwnedStats stats = next_stats;
      if (row + 1 < rows) row_stats += head_count(args) * kStatCount * round_up(queries, kStep);
      next_stats.load(args, row_stats, place.first);
      const OwnedRows q = load_owned<OwnedQ>(args, args.q, plane, stage, place.first);
      const OwnedRows grad =
          load_owned<OwnedGrad>(args, args.grad_ungated, plane, stage, place.first);
      for_each_step<true>(stage, first_key, keys, has_mask, [&](const Step& step) LAMBDA {
#pragma unroll
        for (int s = 0; s < kStepSpans; ++s) {
          Fragment p[kTiles], slopes[kTiles];
          differentiate(p, slopes, {args, place, step, bias[step.local / kStep], row, s * kSpan}, q,
                        grad, stats);
#pragma unroll
          for (int e = 0; e < kTiles * kPerLane; ++e) {
            const int t = e / kPerLane, i = e % kPerLane;
            Fragment& sum = sums[step.local / kSpan + s][t];
            sum[i] = multiply_add(p[t][i], slopes[t][i], sum[i]);
          }
        }
      });
    });
  }

  const int tiles = ceil_div(queries, kOwned), chunks = padded_keys / kChunk;
#pragma unroll
  for (int i = 0; i < kTiles * kBlockStreamed / kChunk; ++i) {
    const int t = i % kTiles, c = i / kTiles;
    const int tile = place.first / kOwned + t, chunk = first_key / kChunk + c;
    if (tile >= tiles || chunk >= chunks) continue;
    Run<kF32, 8> piece;
#pragma unroll
    for (int e = 0; e < 8; ++e)
      piece.words[e] = as_bits(sums[c * 8 / kPerLane][t][c * 8 % kPerLane + e]);
    reinterpret_cast<Run<kF32, 8>*>(
        args.bias_partials)[((plane_number(split, splits) * tiles + tile) * chunks + chunk) *
                                kWaveSize +
                            lane_index()] = piece;
  }
}
