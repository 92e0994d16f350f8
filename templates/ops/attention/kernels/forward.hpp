// The forward pass.
#include "templates/ops/attention/kernels/row.hpp"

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
    return !(size < kOutstandingBias);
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
