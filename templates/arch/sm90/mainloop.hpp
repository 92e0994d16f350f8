// The main loop of a product on Hopper. A block stays on its compute unit and takes tile after
// tile. One thread starts the copies, as far ahead as the ring allows, and warpgroups multiply.
#include "templates/arch/sm90/products.hpp"
#include "templates/arch/sm90/shared_wgmma.hpp"
#include "templates/gemm/kernels/epilogues.hpp"

// The barriers are made, and the maps fetched, while the kernel before this one ends.
#define AWAITS_EARLIER_KERNELS

constexpr int kStages = kTile.stages, kTeamWaves = kConfig.team_waves();
constexpr int kStepsTogether = kConfig.terms == 2 ? 4 : 1;
using Cursor = RingCursor<kStages>;

// The stages, and after them the barriers.
struct BulkRing {
  char* shared;

  DEVICE char* stage(int slot) const { return shared + slot * kConfig.stage_bytes(); }
  DEVICE Barrier* full(int slot) const { return reinterpret_cast<Barrier*>(stage(kStages)) + slot; }
  DEVICE Barrier* empty(int slot) const { return full(kStages + slot); }

  // A team may wait for its stages only once the other has had all of its own: a barrier's phase
  // tells one lap from the next, and no more.
  DEVICE Barrier* turn(int team) const { return full(2 * kStages + team); }

  DEVICE explicit BulkRing(char* memory) : shared(memory) {
    if (const int i = thread_index(); i < 2 * kStages + 2) {
      init_barrier(full(i), i < kStages ? 1 : kTeamWaves);
    }
    publish_stage();
    barrier();
  }
};

DEVICE void arrive_for_wave(Barrier* barrier) {
  if (elect()) arrive(barrier);
}

// The numbers of a block's tiles are `stride` apart.
struct Schedule {
  u32 tiles, stride;
  int steps;  // stages for each tile; past the depth they hold zeros

  DEVICE explicit Schedule(const ProductArgs& args)
      : tiles(tile_count(args)),
        stride(args.compute_units * kTile.blocks),
        steps(round_up(ceil_div(args.split_depth, kTile.line), kStepsTogether)) {}
};

template <int kPositions, bool kTransposed>
DEVICE void copy_operand(char* to, const TensorMap& map, const Entry& entry, int position,
                         int depth, Barrier* arrived) {
  const int inner = entry.inner, outer = entry.outer;
  if constexpr (kTransposed) {
#pragma unroll
    for (int first = 0; first < kPositions; first += kBoxLineElements) {
      copy_lines(to + first * 128, map, kTile.line, position + first, depth, inner, outer, arrived);
    }
  } else {
    copy_lines(to, map, kPositions, depth, position, inner, outer, arrived);
  }
}

// A map has no dimension along which its operand is broadcast.
DEVICE Entry entry_in_map(const Matrices& operand, const Entry& entry) {
  return {operand.outer == 0 ? 0 : entry.outer, operand.inner == 0 ? 0 : entry.inner};
}

DEVICE void copy_tiles(const ProductArgs& args, const BulkRing& ring) {
  const Schedule schedule(args);
  Cursor put = {0, 1};
#pragma unroll 1
  for (u32 number = block_index(); number < schedule.tiles; number += schedule.stride) {
    const Place tile = nth_tile(args, number);
    const Entry in_a = entry_in_map(args.a, tile.entry), in_b = entry_in_map(args.b, tile.entry);
#pragma unroll 1
    for (int step = 0; step < schedule.steps; ++step, put.advance()) {
      const int depth = tile.split * args.split_depth + step * kTile.line;
      char* stage = ring.stage(put.slot);
      Barrier* arrived = ring.full(put.slot);
      wait_for_phase(ring.empty(put.slot), put.parity);
      arrive_expecting(arrived, kConfig.stage_bytes());
      copy_operand<kTile.rows, kConfig.a_transposed>(stage, args.maps[0], in_a, tile.row, depth,
                                                     arrived);
      copy_operand<kTile.columns, kConfig.b_transposed>(stage + kConfig.b_offset(), args.maps[1],
                                                        in_b, tile.column, depth, arrived);
    }
  }
}

DEVICE void pin_pieces(WaveSums& sums) {
#pragma unroll
  for (WaveSums::Part& piece : sums.pieces) pin_sums(piece);
}

// Starts the products of a stage's kMmaK depths of a with as many of b.
template <bool kAccumulate>
DEVICE void start_depths(WaveSums& sums, const char* stage, int wave, int of_a, int of_b) {
  const u32 b =
      describe_lines<kConfig.b_transposed>(stage + kConfig.b_offset(), piece_column(wave), of_b);
#pragma unroll
  for (int p = 0; p < kConfig.wave_tiles(); ++p) {
    const u32 a = describe_lines<kConfig.a_transposed>(stage, piece_row(wave & ~3, p), of_a);
    wgmma_shared<kConfig.type, kConfig.a_transposed, kConfig.b_transposed, kAccumulate>(
        sums.pieces[p].fragments[0], a, b);
  }
}

DEVICE void start_stage(WaveSums& sums, const char* stage, int wave) {
  pin_pieces(sums);
  wgmma_fence();
#pragma unroll
  for (int depth = 0; depth < kTile.line; depth += kMmaK) {
    start_depths<true>(sums, stage, wave, depth, depth);
  }
  wgmma_commit();
}

// The matrix core truncates as it adds. So a stage of two terms starts from zero with its small
// products, and is added to the sums afterwards, which rounds to nearest.
DEVICE void start_split_stage(WaveSums& fresh, const char* stage, int wave) {
  pin_pieces(fresh);
  wgmma_fence();
  start_depths<false>(fresh, stage, wave, kMmaK, 0);
  start_depths<true>(fresh, stage, wave, 0, kMmaK);
  start_depths<true>(fresh, stage, wave, 3 * kMmaK, 2 * kMmaK);
  start_depths<true>(fresh, stage, wave, 2 * kMmaK, 3 * kMmaK);
  start_depths<true>(fresh, stage, wave, 0, 0);
  start_depths<true>(fresh, stage, wave, 2 * kMmaK, 2 * kMmaK);
  wgmma_commit();
}

DEVICE void add_pieces(WaveSums& sums, WaveSums& fresh) {
  pin_pieces(fresh);
#pragma unroll
  for (int p = 0; p < kConfig.wave_tiles(); ++p) {
    sums.pieces[p].map(0, [&](float x, int e) { return x + fresh.pieces[p].get(0, e); });
  }
  pin_pieces(sums);
}

// A wave's way through the stages of one tile.
struct Reader {
  const BulkRing& ring;
  Cursor get;
  int oldest = get.slot;  // that it has not yet given back

  DEVICE const char* next() {
    wait_for_phase(ring.full(get.slot), get.parity);
    const char* stage = ring.stage(get.slot);
    get.advance();
    return stage;
  }

  // Waits for the oldest stage's products, behind which those of kPending later ones are running.
  template <int kPending>
  DEVICE void release() {
    wgmma_wait<kPending>();
    arrive_for_wave(ring.empty(oldest));
    oldest = oldest + 1 == kStages ? 0 : oldest + 1;
  }
};

// Both of these call had_all() once the tile's last stage has arrived.
template <typename HadAll>
DEVICE void multiply_one_term(WaveSums& sums, Reader reader, int steps, int wave, HadAll had_all) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    start_stage(sums, reader.next(), wave);
    if (step > 0) reader.release<1>();
  }
  had_all();
  reader.release<0>();
  pin_pieces(sums);
}

// One stage is added while the next one's products run. If those ran on from one pass of the loop
// into the next, ptxas would serialise them all.
template <typename HadAll>
DEVICE void multiply_two_terms(WaveSums& sums, Reader reader, int steps, int wave, HadAll had_all) {
  WaveSums fresh[2] = {};
#pragma unroll 1
  for (int step = 0; step < steps; step += kStepsTogether) {
    start_split_stage(fresh[0], reader.next(), wave);
#pragma unroll
    for (int i = 1; i < kStepsTogether; ++i) {
      start_split_stage(fresh[i % 2], reader.next(), wave);
      reader.release<1>();
      add_pieces(sums, fresh[1 - i % 2]);
    }
    reader.release<0>();
    add_pieces(sums, fresh[(kStepsTogether - 1) % 2]);
  }
  had_all();
}

template <typename Epilogue, typename OwnArgs>
DEVICE void multiply_tiles(const OwnArgs& args, const BulkRing& ring, int team, int wave) {
  const Schedule schedule(args);
#pragma unroll 1
  for (u32 taken = team;; taken += kTile.teams) {  // the block's tiles before this one
    const u32 number = block_index() + taken * schedule.stride;
    if (number >= schedule.tiles) return;
    const Place tile = nth_tile(args, number);
    u32 lap = taken % (2 * kStages) * schedule.steps;
    const int slot = take(lap, kStages);
    if (kTile.teams > 1 && taken > 0) wait_for_phase(ring.turn(team), (taken - 1) / 2 % 2);
    WaveSums sums = {};
    const Reader reader = {ring, {slot, static_cast<int>(lap % 2)}};
    const auto pass_turn = [&] {
      if (kTile.teams > 1) arrive_for_wave(ring.turn(1 - team));
    };
    if constexpr (kConfig.terms == 1) {
      multiply_one_term(sums, reader, schedule.steps, wave, pass_turn);
    } else {
      multiply_two_terms(sums, reader, schedule.steps, wave, pass_turn);
    }
    sums.finish<Epilogue>(args, tile, wave);
  }
}

template <typename Epilogue, typename OwnArgs>
DEVICE void mainloop(const OwnArgs& args) {
  static_assert(kTile.line == kBoxLineElements && kTile.teams <= 2);
  SHARED_MEMORY(shared, kConfig.shared_bytes());
  if (thread_index() < 2) prefetch_map(args.maps[thread_index()]);
  const BulkRing ring(shared);
  await_earlier_kernels();
  const int wave = wave_index();
  if (wave >= kConfig.multiplying_waves()) {
    if constexpr (kConfig.moves_registers()) give_registers<40>();
    if (wave == kConfig.multiplying_waves() && elect()) copy_tiles(args, ring);
  } else {
    if constexpr (kConfig.moves_registers()) take_registers<232>();
    multiply_tiles<Epilogue>(args, ring, wave / kTeamWaves, wave % kTeamWaves);
  }
}
