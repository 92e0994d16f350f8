// What the forward and backward kernels share: a wave's place, and the bias and mask of its scores.
//
// A score is kept in base 2, as  (q k + bias / scale) * scale * log2(e) + mask * log2(e).
// The bias is the first product's starting value and the mask is the addend of the scaling, so
// neither costs an instruction for each row. The mask comes last, so a huge one absorbs the rest.

// Where a wave works.
struct Place {
  Plane block_plane;  // of the block's first row
  int first_row;      // of the wave, within the block
  int first;          // owned position

  DEVICE Place(const Plane& plane, int owned_block) : block_plane(plane) {
    const int wave = uniform(thread_index() / kWaveSize);
    first_row = kBlockRows == kRows ? 0 : wave / kWaves * kRows;
    first = owned_block * kBlockOwned + wave % kWaves * kTiles * kOwned;
  }

  DEVICE Plane row(const Args& args, int r) const {
    return later_row(args, block_plane, first_row + r);
  }
  DEVICE bool has_row(const Args& args, int r) const {
    return block_plane.row + first_row + r < args.rows;
  }
};

// Blocks that stream the same row are neighbours, so that they find it in the cache.
DEVICE Place place_of_block(const Args& args, u32 block, int owned_length) {
  const int owned_block = take(block, ceil_div(owned_length, kBlockOwned));
  Planes planes = all_planes(args);
  planes.rows = ceil_div(args.rows, kBlockRows);
  Plane plane = nth_plane(block, planes, args.heads_adjacent != 0);
  plane.row *= kBlockRows;
  return {plane, owned_block};
}

// A wave's part of a packed bias or pair mask: [plane][owned tile][chunk][lane][8].
template <int kType>
struct PairReader {
  using Piece = Run<kType, 8>;
  static constexpr bool kOwnsKeys = kConfig.kernel == kBackwardKey;

  const Piece* tiles[kTiles];

  DEVICE PairReader(const Args& args, const Packed& packed, const Plane& plane, int first) {
    const int count = kOwnsKeys ? ceil_div(key_count(args), kOwned) : packed.query_tiles;
    const int chunks = round_up(kOwnsKeys ? query_count(args) : key_count(args), kStep) / kChunk;
    const auto* data = static_cast<const Piece*>(kOwnsKeys ? packed.by_key : packed.by_query);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const Offset tile =
          plane_number(plane, packed.planes) * count + smaller(first / kOwned + t, count - 1);
      tiles[t] = data + tile * chunks * kWaveSize;
    }
  }

  // `position` is a multiple of kChunk.
  DEVICE Piece read(int tile, int position) const {
    return tiles[tile][static_cast<u32>(position * (kWaveSize / kChunk) + lane_index())];
  }

  DEVICE Fragment read_span(int tile, int position) const {
    Fragment values;
#pragma unroll
    for (int first = 0; first < kPerLane; first += 8) {
      const Piece piece = read(tile, position + first * 2);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[first + i] = piece[i];
    }
    return values;
  }
};

// The bias of one step, read a step before it is used.
struct BiasStep {
  using Reader = PairReader<kBiasType == kNone ? kBF16 : kBiasType>;
  static constexpr int kChunks = kStep / kChunk;

  Reader::Piece held[kTiles][kChunks];

  DEVICE void fetch(const Reader& reader, int position) {
    if constexpr (kBiasType != kNone) {
#pragma unroll
      for (int i = 0; i < kTiles * kChunks; ++i) {
        held[i / kChunks][i % kChunks] = reader.read(i / kChunks, position + i % kChunks * kChunk);
      }
    }
  }

  // The starting value of one span of scores.
  DEVICE void unpack(Fragment (&scores)[kTiles], int span, float inverse_scale) const {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const int e = span * kPerLane + i;
        scores[t][i] = kBiasType == kNone ? 0 : held[t][e / 8][e % 8] * inverse_scale;
      }
    }
  }

  // Unpacks the step at `position` and starts to read the next.
  DEVICE void advance(Fragment (&scores)[kStepSpans][kTiles], const Args& args,
                      const Reader& reader, int position, int length) {
#pragma unroll
    for (int span = 0; span < kStepSpans; ++span) unpack(scores[span], span, args.inverse_scale);
    fetch(reader, smaller(position + kStep, round_up(length, kStep) - kStep));
  }
};

// Turns one span of products into scores. `key_mask` is unused if the mask is one of pairs.
DEVICE void finish_scores(Fragment& scores, const Args& args, Fragment key_mask, const Plane& plane,
                          int first, int tile, int position) {
  if constexpr (kPairMask) {
    key_mask = PairReader<kF32>(args, args.packed_mask, plane, first).read_span(tile, position);
  }
#pragma unroll
  for (int i = 0; i < kPerLane; ++i)
    scores[i] = multiply_add(scores[i], args.score_scale, key_mask[i]);
}

// One span of the scores of owned queries and streamed keys. They start out as the bias.
DEVICE void score_keys(Fragment (&scores)[kTiles], const Args& args, const OwnedRows& q,
                       const Plane& plane, int first, const char* stage, int stage_row, int local,
                       int position) {
  q.dot<Streams::First>(scores, Streams::first_tile(stage, stage_row), local);
  Fragment mask = {};
  if constexpr (!kPairMask)
    mask = VectorCopy::load(Streams::row_vectors(stage, stage_row), 0, local);
#pragma unroll
  for (int t = 0; t < kTiles; ++t) finish_scores(scores[t], args, mask, plane, first, t, position);
}

// AMD bounds registers by the waves on one SIMD, of which a compute unit has four.
constexpr int kOccupancy =
    kConfig.layer == kMma ? kConfig.blocks : ceil_div(kConfig.blocks * kThreads / kWaveSize, 4);
