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
  bool masked;  // false if the mask is known to be zero

  DEVICE int position() const {
    __builtin_assume(first >= 0);
    return first + step + offset;
  }
  template <int kWhich>
  DEVICE auto tile() const {
    return stage.tile<kWhich>(stage_row, step + offset);
  }
  DEVICE const float* masks() const { return stage.vector(stage_row) + step; }
  DEVICE float vector(int which, int e) const {
    return stage.vector_element(stage_row, which, step + offset, e);
  }
};

// How many of a stage's keys come before the first that has a mask in one of a wave's rows.
DEVICE int unmasked_keys(const Slot& stage, int first_row) {
  if constexpr (kConfig.pair_mask) return 0;
  constexpr int kQuads = kBlockStreamed / 4;
  if constexpr (kBlockStreamed == kStep) {
    u32 bits = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      bits |= as_bits(stage.vector(first_row + r)[lane_index() % kStep]);
    return any_lane(bits << 1 != 0) ? 0 : kStep;
  }
  int count = 0;
#pragma unroll
  for (int first = 0; first < kQuads; first += kWaveSize) {
    u32 bits = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const auto* quads = reinterpret_cast<const Words<4>*>(stage.vector(first_row + r));
      const Words<4> quad = quads[smaller(first + lane_index(), kQuads - 1)];
      bits |= quad.words[0] | quad.words[1] | quad.words[2] | quad.words[3];
    }
    if (count == 4 * first) count += 4 * first_lane(bits << 1 != 0);
  }
  return count;
}

// How many keys, from a unit's first on, lie in whole steps that have this mask and no other. The
// unit's own step always counts.
DEVICE int keys_with_mask(const Unit& unit, float mask, int room) {
  if constexpr (kBlockStreamed == kStep) return kStep;
  const auto* quads = reinterpret_cast<const AlignedArray<kF32, 4>*>(unit.masks());
  const AlignedArray<kF32, 4> quad = quads[smaller(lane_index(), (room - 1) / 4)];
  const bool same = quad[0] == mask && quad[1] == mask && quad[2] == mask && quad[3] == mask;
  const int count = smaller(4 * first_lane(!same), room);
  return count < kStep ? kStep : count / kStep * kStep;
}

// A warpgroup's products are asynchronous, and gain from code of its own for the steps with no
// mask. This does those that a stage starts with, and returns where they end.
template <typename Step>
DEVICE int do_unmasked_steps(const Step& do_step, int end, int unmasked) {
  const int plain = smaller(round_up(end, kStep), unmasked / kStep * kStep);
  int step = 0;
#pragma unroll 1
  for (; step < plain; step += kStep) do_step(step, false);
  mma_wait();
  return step;
}

// Where a warpgroup owns keys, a whole stage with no mask has no branch, and gains from unrolling.
template <typename Step>
DEVICE void do_unmasked_stage(const Step& do_step) {
#pragma unroll
  for (int step = 0; step < kBlockStreamed; step += kStep) do_step(step, false);
  mma_wait();
}

// How many positions past a step every row has skipped.
DEVICE int skipped_after(int step, const int (&done)[kRows]) {
  int count = kBlockStreamed - kStep;
#pragma unroll
  for (const int position : done) count = smaller(count, position - step - kStep);
  return count;
}

// The steps from `step` on, less those that the forward pass has skipped in every row.
template <typename Step, typename Bias>
DEVICE void do_remaining_steps(const Step& do_step, Bias& bias, const int (&done)[kRows], int step,
                               int end, int unmasked) {
#pragma unroll 1
  for (; step < end; step += kStep) {
    do_step(step, kWarpgroupWaves > 1 || step + kStep > unmasked);
    mma_wait();
    const int more = skipped_after(step, done);
    if (kConfig.kernel != kForward || more <= 0) continue;
    bias.skip(more);
    step += more;
  }
}

// A pass has these members. What unmasked() and skips() say holds for the whole warpgroup.
//
//   kWidth                   a unit's positions
//   unmasked(stage)          how many positions at the start of the stage need no mask
//   skips(unit, room)        forward only: may deal with a masked unit without its products, and
//                            with more of its row, up to `room` positions in all; says how many
//   add(unit)                does the usual work
//   bias, rows               its BiasStream, and what it holds of each row
template <typename Pass>
DEVICE void stream_sequence(const Args& args, const WorkTile& work, SequenceRing& ring,
                            Pass& pass) {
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
      const int end = even_streamed() ? kBlockStreamed : smaller(kBlockStreamed, length - first);
      int done[kRows] = {};  // the position up to which a row has been skipped
      const auto do_step = [&](int step, bool masked) LAMBDA {
        pass.bias.begin_step();
#pragma unroll
        for (int i = 0; i < kUnits; ++i) {
          const int row = i % kRows, offset = i / kRows * Pass::kWidth;
          const bool last = i == kUnits - 1;
          const Unit unit = {stage, first, step, offset, row, work.first_row + row, last, masked};
          if constexpr (kConfig.kernel == kForward) {
            if (masked && step >= done[row]) done[row] = step + pass.skips(unit, end - step);
            if (masked && step < done[row]) {
              pass.bias.used_by(unit);
              continue;
            }
          }
          pass.add(unit);
          // Else the registers of products under way would be kept across the next unit's branches.
          if (masked && kConfig.kernel == kForward) mma_wait();
        }
      };
      const int unmasked = pass.unmasked(stage);
      __builtin_assume(end > 0);
      __builtin_assume(end <= kBlockStreamed);
      int step = 0;

      if constexpr (kWarpgroupWaves > 1 && kOwnsKeys) {
        if (smaller(end, unmasked) == kBlockStreamed) return do_unmasked_stage(do_step);
      } else if constexpr (kWarpgroupWaves > 1) {
        step = do_unmasked_steps(do_step, end, unmasked);
      }
      do_remaining_steps(do_step, pass.bias, done, step, end, unmasked);
    });
  }
}
