// Streams a sequence past a wave, in units of some positions of one row.
#include "templates/ops/attention/kernels/work_tile.hpp"

struct Unit {
  Slot stage;
  int first;   // the stage's position in the sequence
  int step;    // the step's position in the stage
  int offset;  // the unit's position in the step
  int row;     // of the wave
  int stage_row;
  bool ends_step;
  bool masked;  // false if the mask is known to be zero, and no query of a backward pass is far

  DEVICE int position() const {
    __builtin_assume(first >= 0);
    return first + step + offset;
  }
  template <int kWhich>
  DEVICE auto tile() const {
    return stage.tile<kWhich>(stage_row, step + offset);
  }
  DEVICE float vector(int which, int e) const {
    return stage.vector_element(stage_row, which, step + offset, e);
  }
};

// How many of a stage's positions come before the first that has any of these bits set in a vector
// of one of a wave's rows.
DEVICE int leading_without(u32 wanted, const Slot& stage, int first_row, int which) {
  constexpr int kQuads = kBlockStreamed / 4;
  if constexpr (kBlockStreamed == kStep) {
    u32 bits = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      bits |= as_bits(stage.vector(first_row + r, which)[lane_index() % kStep]);
    return any_lane((bits & wanted) != 0) ? 0 : kStep;
  }
  int count = 0;
#pragma unroll
  for (int first = 0; first < kQuads; first += kWaveSize) {
    u32 bits = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const auto* quads = reinterpret_cast<const Words<4>*>(stage.vector(first_row + r, which));
      const Words<4> quad = quads[smaller(first + lane_index(), kQuads - 1)];
      bits |= quad.words[0] | quad.words[1] | quad.words[2] | quad.words[3];
    }
    if (count == 4 * first) count += 4 * first_lane((bits & wanted) != 0);
  }
  return count;
}

DEVICE int unmasked_keys(const Slot& stage, int first_row) {
  return kConfig.pair_mask ? 0 : leading_without(0x7fffffffu, stage, first_row, 0);
}

// A pass has these members. What unmasked() and skips() say holds for the whole warpgroup.
//
//   kWidth, Products         a unit's positions, and the sums of its first products
//   unmasked(stage)          how many positions at the start of the stage need no mask
//   skips(unit)              may deal with a masked unit without its products
//   start(unit, products)    starts them
//   finish(unit, products)   waits for them, and does the rest
//   bias, rows               its BiasStream, and what it holds of each row
template <typename Pass>
DEVICE void stream_sequence(const Args& args, const WorkTile& work, Ring& ring, Pass& pass) {
  constexpr int kUnits = kStep / Pass::kWidth * kRows;
  const int length = streamed_length(args);
  const bool active = work.warpgroup_has_work(args);
  __builtin_assume(length > 0);
#pragma unroll
  for (auto& row : pass.rows) row.await();
#pragma unroll 1
  for (int first = 0; first < length; first += kBlockStreamed) {
    pass.bias.await();
    ring.next_stage([&](const Slot& stage) LAMBDA {
      if (!active) return;
      const auto do_step = [&](int step, bool masked) LAMBDA {
        pass.bias.begin_step();
#pragma unroll
        for (int i = 0; i < kUnits; ++i) {
          const int row = i % kRows;
          const Unit unit = {
              stage,           first, step, i / kRows * Pass::kWidth, row, work.first_row + row,
              i == kUnits - 1, masked};
          if (masked && pass.skips(unit)) {
            pass.bias.used_by(unit);
            continue;
          }
          typename Pass::Products products;
          pass.start(unit, products);
          pass.finish(unit, products);
          if (masked && Pass::kSkips) mma_wait();
        }
      };
      const int end = even_streamed() ? kBlockStreamed : smaller(kBlockStreamed, length - first);
      const int unmasked = pass.unmasked(stage);
      __builtin_assume(end > 0);
      int step = 0;
      __builtin_assume(end <= kBlockStreamed);

      // Asynchronous products gain from code of its own for the steps with no mask.
      if constexpr (kWarpgroupWaves > 1) {
        const int plain = smaller(round_up(end, kStep), unmasked / kStep * kStep);
#pragma unroll 1
        for (; step < plain; step += kStep) do_step(step, false);
        mma_wait();
      }
#pragma unroll 1
      for (; step < end; step += kStep) {
        do_step(step, kWarpgroupWaves > 1 || step + kStep > unmasked);
        mma_wait();
      }
    });
  }
}
