// grad_bias: a block keeps one tile of queries by keys and streams the rows of one split past it.
// The reduce kernel then adds the splits.

constexpr int kOwnedOffset = kConfig.owned_offset();

// The queries of each row in turn. They come through shared memory where copies to it are free.
struct QuerySide {
#if ASYNCHRONOUS
  using Copy = TileCopy<kBlockOwned, kOverDim>;
  Copy q, grad;

  DEVICE void aim(const Args& args, const Plane& plane) {
    q.aim(args, args.q, plane);
    grad.aim(args, args.grad_ungated, plane);
  }
  DEVICE void fetch_row(const Args& args, char* stage, int first) {
    const int block_first = first / kBlockOwned * kBlockOwned;
    q.fetch<kEvenQ>(stage + kOwnedOffset, block_first, query_count(args));
    grad.fetch<kEvenQ>(stage + kOwnedOffset + Copy::kRowBytes, block_first, query_count(args));
    q.next_row(args.q);
    grad.next_row(args.grad_ungated);
  }
  static DEVICE void load(OwnedRows (&rows)[2], const Args&, const Plane&, const char* stage,
                          int first) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles * kDimChunks; ++i) {
      const int which = i / (kTiles * kDimChunks), t = i / kDimChunks % kTiles, c = i % kDimChunks;
      rows[which].chunks[t][c].term[0] =
          Copy::Tile::owned(stage + kOwnedOffset + which * Copy::kRowBytes,
                            first % kBlockOwned + t * kOwned, c * kChunk);
    }
  }
#else
  DEVICE void aim(const Args&, const Plane&) {}
  DEVICE void fetch_row(const Args&, char*, int) {}
  static DEVICE void load(OwnedRows (&rows)[2], const Args& args, const Plane& plane, const char*,
                          int first) {
    rows[0].load(Matrix(args.q, plane), first, query_count(args));
    rows[1].load(Matrix(args.grad_ungated, plane), first, query_count(args));
  }
#endif
};

KERNEL(kThreads, kOccupancy) KERNEL_NAME(ARGS) {
  const Args& args = in_place(parameter);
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

  Streams streams;
  streams.aim_at_keys(args, place.block_plane);
  QuerySide query_side;
  query_side.aim(args, place.block_plane);
  const Planes& mask_planes = args.packed_mask.planes;
  const Offset mask_row = mask_planes.rows > 1 ? Offset{mask_planes.heads} * padded_keys : 0;
  const BiasStep::Reader bias_reader(args, args.packed_bias, place.block_plane, place.first);
  BiasStep bias[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    bias[step].fetch(bias_reader, smaller(first_key + step * kStep, padded_keys - kStep));
  }
  OwnedStats next_stats;
  next_stats.load(args, place.block_plane, place.first);
  Fragment sums[kSteps * kStepSpans][kTiles] = {};

  const auto fetch_row = [&](char* stage, int /*row*/) LAMBDA {
    streams.fetch(stage, first_key, keys);
    streams.first.next_row(args.k);
    streams.second.next_row(args.v);
    if constexpr (!kPairMask) streams.vectors.skip(mask_row);
    query_side.fetch_row(args, stage, place.first);
  };
  pipeline(shared, streams, rows, fetch_row, [&](const char* stage, int row) LAMBDA {
    if (!kEvenQ && place.first >= queries) return;
    const Plane plane = place.row(args, row);
    const OwnedStats stats = next_stats;
    next_stats.load(args, place.row(args, row + 1), place.first);
    OwnedRows q_and_grad[2];
    QuerySide::load(q_and_grad, args, plane, stage, place.first);
#pragma unroll
    for (int s = 0; s < kSteps * kStepSpans; ++s) {
      const int local = s * kSpan;
      if (!kEvenKV && s % kStepSpans == 0 && s != 0 && first_key + local >= keys) break;
      Fragment scores[kTiles];
      bias[s / kStepSpans].unpack(scores, s % kStepSpans, args.inverse_scale);
      score_keys(scores, args, q_and_grad[0], plane, place.first, stage, 0, local,
                 first_key + local);
      stats.differentiate(scores, q_and_grad[1], Streams::second_tile(stage, 0), local);
#pragma unroll
      for (int e = 0; e < kTiles * kPerLane; ++e) {
        sums[s][e / kPerLane][e % kPerLane] += scores[e / kPerLane][e % kPerLane];
      }
    }
  });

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
