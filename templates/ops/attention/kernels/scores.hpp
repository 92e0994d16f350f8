// The scores of a unit, as the forward and backward kernels share them: q k + bias + mask, all in
// the units of the product. The mask comes last, so that a huge one absorbs the rest.
#include "templates/ops/attention/kernels/steps.hpp"

// A wave's part of an array in fragment order: [matrix][owned tile][unit][lane][16 bytes].
template <int kType>
struct PairCursor {
  static constexpr int kPerUnit = kType == kF32 ? 4 : 8;  // elements
  using Piece = AlignedArray<kType, kPerUnit>;

  Piece* tiles[kTiles];

  // Tiles past the last repeat it.
  DEVICE PairCursor(const Args& args, void* data, Offset matrix, int tile_count, int first) {
    const int units = round_up(streamed_length(args), kStep) / (2 * kPerUnit);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const Offset tile = matrix * tile_count + smaller(first / kMmaM + t, tile_count - 1);
      tiles[t] = settled(static_cast<Piece*>(data) + tile * units * kWaveSize + lane_index());
    }
  }
  DEVICE PairCursor(const Args& args, const Packed& packed, const BatchIndex& batch, int first)
      : PairCursor(args, kOwnsKeys ? packed.by_key : packed.by_query,
                   matrix_number(batch, packed.shape),
                   kOwnsKeys ? ceil_div(key_count(args), kMmaM) : packed.query_tiles, first) {}

  // Where a lane's element e is, counted from `position` on.
  DEVICE Piece* piece(int tile, int position, int e) const {
    return tiles[tile] + position * (kWaveSize / 2 / kPerUnit) + e / kPerUnit * kWaveSize;
  }
  DEVICE float read(int tile, int position, int e) const {
    Piece array;
    load_global(array, piece(tile, position, e));
    return array[e % kPerUnit];
  }
  DEVICE void skip(int positions) {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) tiles[t] = piece(t, positions, 0);
  }
};

// The bias of one step after another, each read as soon as the one before is used up. The workspace
// has room for the read past the end.
struct BiasStream {
  static constexpr bool kPresent = kConfig.bias != kNone;
  using Cursor = PairCursor<kPresent ? kConfig.bias : kBF16>;
  static constexpr int kPerUnit = Cursor::kPerUnit, kUnits = kStep / 2 / kPerUnit;

  // Doubled operands of several terms leave no registers for that.
  static constexpr bool kReadsAhead = kPresent && (kTerms == 1 || !kArch.doubled_operands);

  // The bias can be the product's starting value, unless several terms would each round it. wgmma
  // overwrites that, so there it pays only if the bias needs a factor for each row anyway. But
  // the scores must round as those of a staged pass do.
  static constexpr bool kStartsProduct =
      kPresent && kTerms == 1 && (kWarpgroupWaves == 1 || kConverts || kHeadDim <= kStagedHeadDim);

  // Where steps may be skipped, loads at a step's end would stand in several branches, and the
  // compiler for AMD would wait for them where those meet.
  static constexpr bool kLoadsAtStart = kConfig.kernel == kForward && kWarpgroupWaves == 1;

  Cursor cursor;
  Cursor::Piece ahead[kTiles][kUnits] = {}, copies[kTiles][kUnits];

  DEVICE BiasStream(const Args& args, const WorkTile& work)
      : cursor(args, args.packed_bias, work.batch, work.first) {
    load(0);
  }

  DEVICE void load(int positions_on) {
    cursor.skip(positions_on);
#pragma unroll
    for (int i = 0; kReadsAhead && i < kTiles * kUnits; ++i) {
      const int t = i % kTiles, u = i / kTiles;
      if (kLoadsAtStart) copies[t][u].assign(ahead[t][u]);
      load_global(ahead[t][u], cursor.piece(t, 0, u * kPerUnit));
    }
  }
  DEVICE void begin_step() {
    if (kReadsAhead && kLoadsAtStart) load(kStep);
  }
  DEVICE void used_by(const Unit& unit) {
    if (kReadsAhead && !kLoadsAtStart && unit.ends_step) load(kStep);
  }

  // Loads end in order, so a wait for this after the next stage's fetch would wait for that too.
  DEVICE void await() {
#pragma unroll
    for (int i = 0; kReadsAhead && i < kTiles * kUnits; ++i)
      complete(ahead[i % kTiles][i / kTiles].words);
  }

  DEVICE void skip(int positions) {
    if (kReadsAhead) load(positions);
  }

  // Goes back to the first step, from the end of the sequence.
  DEVICE void rewind(const Args& args, const WorkTile& work) {
    if (work.warpgroup_has_work(args)) skip(-round_up(streamed_length(args), kStep));
  }

  // A lane's element e of the step that is this many positions after the unit's.
  DEVICE float later_element(const Unit& unit, int positions, int tile, int e) const {
    const int passed = kReadsAhead ? (kLoadsAtStart ? -kStep : 0) : unit.position();
    return kPresent ? cursor.read(tile, passed + positions, e) : 0;
  }

  DEVICE float element(const Unit& unit, int tile, int e) const {
    if constexpr (!kReadsAhead) return kPresent ? cursor.read(tile, unit.position(), e) : 0;
    e += unit.offset / 2;
    return (kLoadsAtStart ? copies : ahead)[tile][e / kPerUnit][e % kPerUnit];
  }
};

// What brings a score to its units, and from there to base 2. Each query has units of its own if k
// and v are converted; see convert.hpp.
struct Units {
  const Args* args;
  float factor;
  float shrinks[kTiles][kRowsPerLane];  // powers of two

  DEVICE float of_mask(int tile, int e) const {
    return kConverts ? shrinks[tile][lane_row_of(e)] : 1;
  }
  DEVICE float of_bias(int tile, int e) const { return args->to_units * of_mask(tile, e); }
  DEVICE float to_base_2(int tile, int lane_row) const {
    if constexpr (!kConverts) return factor;
    return factor * as_float(0x7f000000u - as_bits(shrinks[tile][lane_row]));
  }
};

template <int kWidth>
struct Scores : AccumulatorTile<kTiles, kWidth> {
  DEVICE void start(const Unit& unit, const HeadOperand& owned, BiasStream& bias,
                    const Units& units) {
#pragma unroll
    for (int i = 0; BiasStream::kStartsProduct && i < kTiles * kWidth / 2; ++i) {
      const int t = i / (kWidth / 2), e = i % (kWidth / 2);
      this->set(t, e, bias.element(unit, t, e) * units.of_bias(t, e));
    }
    mma_nt<BiasStream::kStartsProduct, kOwnsKeys>(*this, owned, unit.tile<0>());
    if (BiasStream::kStartsProduct) bias.used_by(unit);
  }

  // key_mask(tile, element) gives the mask, unless that is one of pairs. kLater products have been
  // started since this one.
  template <int kLater = 0, typename KeyMask>
  DEVICE void finish(const Unit& unit, const WorkTile& work, BiasStream& bias, const Units& units,
                     KeyMask key_mask) {
    const Args& args = *units.args;
    mma_wait<kLater>(*this);
#pragma unroll
    for (int t = 0; BiasStream::kPresent && !BiasStream::kStartsProduct && t < kTiles; ++t) {
      this->map(t, [&](float x, int e)
                       LAMBDA { return multiply_add(bias.element(unit, t, e), args.to_units, x); });
    }
    if (!BiasStream::kStartsProduct) bias.used_by(unit);
    if (!kConfig.pair_mask && !unit.masked) return;
    const PairCursor<kF32> pairs(args, args.packed_mask, work.row(unit.row), work.first);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      this->map(t, [&](float x, int e) LAMBDA {
        const float mask = kConfig.pair_mask ? pairs.read(t, unit.position(), e) : key_mask(t, e);
        return multiply_add(mask, units.of_mask(t, e), x);
      });
    }
  }
};

DEVICE void load_scaled(HeadOperand& owned, const Args& args, const View& view,
                        const BatchIndex& batch, int first) {
  owned.load(HeadMatrix(view, batch), first, owned_length(args));
  if (args.scale < 0) owned.negate();
}
