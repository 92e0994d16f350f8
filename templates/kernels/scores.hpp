// What the forward and backward kernels share: a wave's place, and the bias and mask of its scores.
//
// A score is kept in base 2, as  (q k + bias / scale) * scale * log2(e) + mask * log2(e).
// The bias is the first product's starting value and the mask is the addend of the scaling, so
// neither costs an instruction for each row. wgmma has no separate starting value: there the bias
// is the addend, and takes in the mask as it is scaled. Either way a huge mask absorbs the rest.
// Float32 takes neither short cut: it adds the bias with one rounding, and then the mask.

constexpr bool kBiasStartsProduct = kDotAccumulates && kTerms == 1;

// Where a wave works.
struct Place {
  Plane block_plane;  // of the block's first row
  int first_row;      // of the wave, within the block
  int first;          // owned position
  int turns = 1;      // left in the block's walk

  DEVICE Place(const Plane& plane, int owned_block) : block_plane(plane) {
    const u32 wave = wave_index();
    first_row = kBlockRows == kRows ? 0 : wave / kWaves * kRows;
    first = owned_block * kBlockOwned + wave % kWaves * kTiles * kOwned;
  }

  // Moves on to the next rows, and returns false if there are none.
  DEVICE bool next_turn() {
    block_plane.row += kBlockRows;
    return kConfig.walks() && --turns != 0;
  }

  DEVICE int block_first() const { return first - first % kBlockOwned; }
  DEVICE Plane row(const Args& args, int r) const {
    return later_row(args, block_plane, first_row + r);
  }
  // Whether any wave of this one's team has a position before `length`.
  DEVICE bool has_work(int length) const {
    return first - first % (kTeamWaves * kTiles * kOwned) < length;
  }
  DEVICE bool has_row(const Args& args, int r) const {
    return block_plane.row + first_row + r < args.rows;
  }
};

// Blocks that stream the same row are neighbours, so that they find it in the cache.
DEVICE Place place_of_block(const Args& args, u32 block, int owned_length) {
  const int owned_block = take(block, ceil_div(owned_length, kBlockOwned));
  Planes planes = all_planes(args);
  planes.rows = kConfig.row_blocks(args);
  Place place(nth_plane(block, planes, args.heads_adjacent != 0), owned_block);
  int& row = place.block_plane.row;
  if constexpr (kConfig.walks()) {
    const int walks = kConfig.walk_count(args);
    if (row < walks) place.turns = kWalkTurns;
    row += smaller(row, walks) * (kWalkTurns - 1);
  }
  row *= kBlockRows;
  return place;
}

// A wave's part of a packed bias or pair mask: [plane][owned tile][chunk][lane][8].
template <int kType>
struct PairReader {
  using Piece = Run<kType, 8>;

  const Piece* tiles[kTiles];

  DEVICE PairReader(const Args& args, const Packed& packed, const Plane& plane, int first) {
    const int count = kOwnsKeys ? ceil_div(key_count(args), kOwned) : packed.query_tiles;
    const int chunks = round_up(kOwnsKeys ? query_count(args) : key_count(args), kStep) / kChunk;
    const auto* data = static_cast<const Piece*>(kOwnsKeys ? packed.by_key : packed.by_query);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const Offset tile =
          plane_number(plane, packed.planes) * count + smaller(first / kOwned + t, count - 1);
      tiles[t] = settled(data + tile * chunks * kWaveSize + lane_index());
    }
  }

  // `position` is a multiple of kChunk.
  DEVICE Piece read(int tile, int position) const {
    return tiles[tile][position * (kWaveSize / kChunk)];
  }

  DEVICE void skip(int positions) {
#pragma unroll
    for (const Piece*& tile : tiles) tile += positions * (kWaveSize / kChunk);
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

// The bias of one step, still packed.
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

  DEVICE float element(int tile, int span, int i) const {
    const int e = span / kSpan * kPerLane + i;
    return held[tile][e / 8][e % 8];
  }

  // One span, scaled as the scores need it. The compiler shares the work between rows.
  DEVICE Fragment unpack(const Args& args, int tile, int span) const {
    const float factor = kTerms > 1 ? 1 : kBiasStartsProduct ? args.inverse_scale : kLog2E;
    Fragment bias;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      bias[i] = kBiasType == kNone ? 0 : element(tile, span, i) * factor;
    }
    return bias;
  }

  // One span in base 2, added to `mask`.
  DEVICE Fragment add_to(Fragment mask, int tile, int span) const {
#pragma unroll
    for (int i = 0; kBiasType != kNone && i < kPerLane; ++i) {
      mask[i] = multiply_add(element(tile, span, i), kLog2E, mask[i]);
    }
    return mask;
  }
};

// The bias of one step after another, each read a step before it is used. The workspace has room
// for the read past the end.
struct BiasStream {
  // RDNA3 holds every operand twice, and has no registers left for that in float32.
  static constexpr bool kReadsAhead = kConfig.layer != kRdna3 || kTerms == 1;

  BiasStep::Reader reader;
  BiasStep ahead;

  DEVICE BiasStream(const Args& args, const Place& place)
      : reader(args, args.packed_bias, place.block_plane, place.first) {
    if constexpr (kReadsAhead) ahead.fetch(reader, 0);
  }

  DEVICE BiasStep next() {
    if constexpr (!kReadsAhead) ahead.fetch(reader, 0);
    const BiasStep step = ahead;
    reader.skip(kStep);
    if constexpr (kReadsAhead) ahead.fetch(reader, 0);
    return step;
  }

  // Goes back to the first step, from the end of a sequence.
  DEVICE void rewind(int length) {
    reader.skip(-round_up(length, kStep));
    if constexpr (kReadsAhead) ahead.fetch(reader, 0);
  }
};

// One span of the scores of one row.
struct SpanOfScores {
  const Args& args;
  const Place& place;
  const Step& step;
  const BiasStep& bias;
  int row;   // of the wave
  int span;  // first position, within the step

  DEVICE int local() const { return step.local + span; }
  DEVICE int stage_row() const {
    return kConfig.kernel == kBackwardBias ? 0 : place.first_row + row;
  }
  DEVICE TileRef first_tile() const { return First::of_row(step.stage, stage_row()); }
  DEVICE TileRef second_tile() const { return Second::of_row(step.stage, stage_row()); }
  DEVICE Fragment vector(int which) const {
    return Vectors::load(Vectors::of_row(step.stage, stage_row()), which, local());
  }

  DEVICE void start(Fragment (&scores)[kTiles], const OwnedRows& owned) const {
#pragma unroll
    for (int t = 0; kDotAccumulates && t < kTiles; ++t) {
      scores[t] = kBiasStartsProduct ? bias.unpack(args, t, span) : Fragment{};
    }
    dot<First>(scores, owned, first_tile(), local());
  }

  // Turns the products into scores. key_mask(tile) gives the mask, unless that is one of pairs.
  template <typename KeyMask>
  DEVICE void finish(Fragment (&scores)[kTiles], KeyMask key_mask) const {
    const auto mask_of = [&](int tile) LAMBDA {
      if constexpr (kPairMask) {
        return PairReader<kF32>(args, args.packed_mask, place.row(args, row), place.first)
            .read_span(tile, step.position + span);
      } else {
        return key_mask(tile);
      }
    };
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const Fragment addend = kBiasStartsProduct           ? mask_of(t)
                              : kTerms == 1 && step.masked ? bias.add_to(mask_of(t), t, span)
                                                           : bias.unpack(args, t, span);
      if (t == 0) await(scores);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        scores[t][i] = kTerms == 1
                           ? multiply_add(scores[t][i], args.score_scale, addend[i])
                           : multiply_add(addend[i], kLog2E, scores[t][i] * args.score_scale);
      }
      if (kTerms == 1 || !step.masked) continue;
      const Fragment mask = mask_of(t);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) scores[t][i] += mask[i];
    }
  }

  // The same, where the keys are streamed.
  DEVICE void finish(Fragment (&scores)[kTiles]) const {
    finish(scores, [&](int /*tile*/) LAMBDA { return vector(0); });
  }
};
