// The forward pass on Hopper, where many rows share a bias. It gives the bits of forward.hpp.
//
// Products with a small head do not overlap the arithmetic around them, so the time follows the
// count of instructions, and many waves hide the waits. Here the warpgroups do nothing but multiply
// and weigh: one more wave fetches for them, and the bias arrives ready to start the product.
#include "templates/ops/attention/kernels/producer.hpp"
#include "templates/ops/attention/kernels/row.hpp"

// The ring is made while the pack kernel ends.
#define AWAITS_EARLIER_KERNELS

// A warpgroup's way through the ring, with one row of each task.
struct Consumer {
  const Args& args;
  const TaskRing& ring;
  int wave;
  int stage_row = wave / kWaves, query_group = wave % kWaves / kWarpgroupWaves;
  int bias_offset = query_group * kGroupBiasBytes +
                    wave % kWarpgroupWaves * kStepBiasBytes / kWarpgroupWaves + lane_index() * 16;
  RingCursor<kSlots> get = {0, 0};
  int held = 0;  // the slot before get's, which products may still be reading
  Row row;

  DEVICE void await_slot() const { wait_for_phase(ring.full(get.slot), get.parity); }
  DEVICE void release_held() const { arrive(ring.empty(held)); }
  DEVICE void hold_slot() {
    held = get.slot;
    get.advance();
  }

  DEVICE Unit unit_at(int first, int step) const {
    return {Slot{ring.stage(get.slot)}, first, step, 0, 0, stage_row};
  }

  DEVICE void start_row() {
    row.reset(args);
    // If ptxas knew that the sums start as zeros, it would wait after every product.
    pin_sums(row.softmax.acc_o);
    for (float& sum : row.softmax.row_sum[0].values) pin(sum);
    const int box = (stage_row * kQueryGroups + query_group) * kBoxBytes;
    row.q.load_shared(Slot::Tile<0>::Ref{ring.area(get.slot), box, wave % kWarpgroupWaves * kMmaM});
    if (args.scale < 0) row.q.negate();
  }

  // The wait for the scores is also one for the step before, whose slot may then be released.
  DEVICE void add_step(int first, int step, bool masked) {
    const Unit unit = unit_at(first, step);
    const char* bias = ring.area(get.slot) + bias_offset + step / kStep * kStepBiasBytes;
    Scores<kStep> scores;
#pragma unroll
    for (int e = 0; e < kStep / 2; e += 4) {
      const auto four = reinterpret_cast<const AlignedArray<kF32, 4>*>(bias)[e / 4 * kWaveSize];
#pragma unroll
      for (int i = 0; i < 4; ++i) scores.set(0, e + i, four[i]);
    }
    mma_nt<true>(scores, row.q, unit.tile<0>());
    mma_wait(scores);
    if (step == 0) release_held();
    if (masked) scores.map(0, [&](float x, int e) LAMBDA { return x + unit.vector(0, e); });
    row.softmax.add(scores, unit, row.units);
  }

  // Each of these takes the stages from `first` on that it can, and returns where they end.
  DEVICE int add_unmasked_stages(int unmasked) {
    int first = 0;
#pragma unroll 1
    for (; first + kBlockStreamed <= unmasked; first += kBlockStreamed) {
      await_slot();
#pragma unroll
      for (int step = 0; step < kBlockStreamed; step += kStep) add_step(first, step, false);
      hold_slot();
    }
    mma_wait();
    return first;
  }

  DEVICE int add_masked_stages(int first, int live) {
#pragma unroll 1
    for (; first < live; first += kBlockStreamed) {
      await_slot();
#pragma unroll 1
      for (int step = 0; step < kBlockStreamed && first + step < live; step += kStep) {
        add_step(first, step, true);
        mma_wait();
      }
      hold_slot();
    }
    return first;
  }

  DEVICE int add_flat_stages() {
    const int keys = key_count(args);
    int first = 0;
#pragma unroll 1
    for (; first < keys; first += kBlockStreamed) {
      release_held();
      await_slot();
      // A step that ends in padding is not like the others.
      const int count = keys - first >= kBlockStreamed ? kBlockStreamed : kStep;
#pragma unroll 1
      for (int step = 0; step < kBlockStreamed && first + step < keys; step += count) {
        const Unit unit = unit_at(first, step);
        row.softmax.add_flat(unit.masks()[0], unit, count, row.units);
      }
      hold_slot();
    }
    return first;
  }

  DEVICE void pass_stages(int first, int keys) {
#pragma unroll 1
    for (; first < keys; first += kBlockStreamed) {
      release_held();
      await_slot();
      hold_slot();
    }
    release_held();
  }

  DEVICE void do_row(const Task& task) {
    const KeySpan span = {uniform(task.spans[stage_row].unmasked),
                          uniform(task.spans[stage_row].live)};
    start_row();
    hold_slot();
    const int done = span.live == 0
                         ? add_flat_stages()
                         : add_masked_stages(add_unmasked_stages(span.unmasked), span.live);
    pass_stages(done, uniform(task.keys));
    const BatchIndex batch = Producer::later_row(task.batch, stage_row);
#pragma unroll 1
    for (int first = task.first + wave % kWaves * kMmaM; first < uniform(task.end);
         first += kBlockOwned) {
      Row(row).finish(args, batch, first);
    }
  }

  DEVICE void run() {
#pragma unroll 1
    for (u32 turn = 0;; ++turn) {
      await_slot();
      const Task& task = ring.task(turn);
      const int rows = uniform(task.rows);
      if (rows == 0) return;
      const bool active =
          stage_row < rows && uniform(task.first) + query_group * kGroupQueries < query_count(args);
      if (active) {
        do_row(task);
      } else {
        hold_slot();
        pass_stages(0, uniform(task.keys));
      }
    }
  }
};

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  const TaskRing ring(shared);
  await_earlier_kernels();
  const int wave = wave_index();
  if (wave >= kWarpgroups * kWarpgroupWaves) {
    give_registers<kProducerRegisters>();
    if (wave == kWarpgroups * kWarpgroupWaves) Producer{args, ring}.run();
  } else {
    take_registers<kConfig.consumer_registers()>();
    Consumer{args, ring, wave}.run();
  }
}
