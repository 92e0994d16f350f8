// The forward pass.
#include "templates/ops/attention/kernels/softmax.hpp"

// A wave's queries of one row.
struct Row {
  HeadOperand q;
  Units units;
  Softmax softmax;

  // Multiplies a tile by the scales of the columns of k or v.
  static DEVICE void unscale(HeadSums& sums, int t, const Args& args, const BatchIndex& batch,
                             int which) {
    const View scales = {args.column_scales + (matrix_number(batch, args) * 2 + which) * kHeadDim};
    sums.combine(t, Matrix<kF32, kHeadDim, true>(scales, {}), 0, 1,
                 [](float x, float scale) LAMBDA { return x * scale; });
  }

  DEVICE void start(const Args& args, const BatchIndex& batch, int first) {
    units = {&args, args.to_base_2};
    complete(units.factor);
    softmax.start();
    if constexpr (!kConverts) return load_scaled(q, args, args.q, batch, first);
    HeadSums wide = {};
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      wide.combine(t, HeadMatrix(args.q, batch), first + t * kMmaM, query_count(args),
                   [](float /*zero*/, float x) LAMBDA { return x; });
      unscale(wide, t, args, batch, 0);
      float tops[kRowsPerLane] = {};
      wide.map(t, [&](float x, int e) LAMBDA {
        x *= args.query_factor;
        tops[lane_row_of(e)] = larger(tops[lane_row_of(e)], magnitude(x));
        return x;
      });
      // The power of two, 1 at most, that brings a query below 2^15.
#pragma unroll
      for (int o = 0; o < kRowsPerLane; ++o) {
        const u32 exponent = as_bits(larger(max_across_row(tops[o]), 0x1p14f)) >> 23;
        units.shrinks[t][o] = as_float((2 * 127 + 14 - exponent) << 23);
      }
      q.set(t, [&](int e) LAMBDA { return wide.get(t, e) * units.of_mask(t, e); });
    }
  }

  DEVICE void await() { q.await(); }

  DEVICE void finish(const Args& args, const BatchIndex& batch, int wave_first) {
    constexpr float kOutputFactor = exact_power(kHeadroom);
    const int end = WorkTile::end(args);
    HeadSums& out = softmax.acc_o;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const int first = wave_first + t * kMmaM;
      if (first >= end) break;
      float factors[kRowsPerLane];
#pragma unroll
      for (int o = 0; o < kRowsPerLane; ++o) {
        const float total = softmax.total(t, o), top = softmax.row_max[t][o];
        const float inverse = total == 0 ? 0 : reciprocal(total);
        factors[o] = inverse * kOutputFactor;
        if (args.lse.data == nullptr && args.stats.data == nullptr) continue;
        const int query = first + owned_index(lane_index(), o);
        if (!is_first_in_row(lane_index()) || query >= end) continue;
        if (args.lse.data != nullptr) {
          *statistic(args.lse, batch, query) =
              multiply_add(top, units.to_base_2(t, o), log_2(total)) * kLn2;
        }
        if (args.stats.data != nullptr) {
          float* stats = statistic(args.stats, batch, query);
          stats[0] = top;
          stats[args.stats.column] = inverse;
        }
      }
      out.scale(t, factors);
      if constexpr (kConverts) unscale(out, t, args, batch, 1);
      if (args.gate.data != nullptr) {
        out.combine(t, HeadMatrix(args.gate, batch), first, end,
                    [](float x, float gate) LAMBDA { return x * sigmoid(gate); });
      }
      out.store(t, HeadMatrix(args.out, batch), first, end);
    }
  }

  static DEVICE float* statistic(const View& view, const BatchIndex& batch, int query) {
    return static_cast<float*>(view.data) + matrix_offset(view, batch) + query * view.position;
  }
};

struct Forward {
  static constexpr int kWidth = kStep;

  const Args& args;
  const WorkTile& work;
  BiasStream bias;
  Row rows[kRows];

  DEVICE int unmasked(const Slot& stage) const { return unmasked_keys(stage, work.first_row); }

  // Keys whose mask absorbs their scores weigh nothing beside a usual one. Before there is such a
  // one, they share the weight, unless a bias stands out even there, or a backward pass will need
  // the very scores.
  DEVICE int skips(const Unit& unit, int room) {
    if constexpr (kConfig.pair_mask) return 0;
    const float mask = unit.masks()[lane_index() % kStep];
    if (__builtin_expect(any_lane(!(mask <= kAbsorbingMask * args.to_units)), true)) return 0;
    Row& row = rows[unit.row];
    const float first = unit.masks()[0];
    int count = keys_with_mask(unit, first, room);
    if (!any_in_warpgroup<kWarpgroups>(!row.softmax.settled())) return count;
    if (args.stats.data != nullptr) return 0;
    const bool flat = mask == first || mask == -infinity();
    const bool now = stands_out([&](int t, int e) LAMBDA { return bias.element(unit, t, e); });
    if (any_in_warpgroup<kWarpgroups>(!flat || now)) return 0;
    bool later = false;
#pragma unroll 1
    for (int at = kStep; at < count; at += kStep) {
      later |= stands_out([&](int t, int e) LAMBDA { return bias.later_element(unit, at, t, e); });
    }
    if (count > kStep && any_in_warpgroup<kWarpgroups>(later)) count = kStep;
    row.softmax.add_flat(first, unit, count, row.units);
    return count;
  }

  // Whether a lane's part of a step's bias, element(tile, index), is too large to be absorbed.
  template <typename Element>
  static DEVICE bool stands_out(Element element) {
    float size = 0;
#pragma unroll
    for (int i = 0; i < kTiles * kStep / 2; ++i) size += magnitude(element(i % kTiles, i / kTiles));
    return !(size < 0x1p20f);
  }

  DEVICE void add(const Unit& unit) {
    Row& row = rows[unit.row];
    Scores<kWidth> scores;
    scores.start(unit, row.q, bias, row.units);
    scores.finish(unit, work, bias, row.units,
                  [&](int /*tile*/, int e) LAMBDA { return unit.vector(0, e); });
    row.softmax.add(scores, unit, row.units);
  }
};

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  WorkTile work(args);
  if (work.batch.outer >= args.outers) return;
  SequenceRing ring = work.open_ring(args, shared);
  Forward pass = {args, work, {args, work}};
  auto& rows = pass.rows;
#pragma unroll 1
  for (;;) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) rows[r].start(args, work.row(r), work.first);
    stream_sequence(args, work, ring, pass);

    // Where lengths are linked, one copy of the code for all rows shortens each one's compile.
    constexpr int kCopies = AMD ? 1 : kRows;
#pragma unroll kCopies
    for (int r = 0; r < kRows && work.has_row(r); ++r) {
      rows[0].finish(args, work.row(r), work.first);
#pragma unroll
      for (int next = 1; next < kRows; ++next) rows[next - 1] = rows[next];
    }
    if (!work.next_rows()) return;
    pass.bias.rewind(args, work);
  }
}
