// The main loop of a product on Hopper. A block stays on its compute unit and takes tile after
// tile. One thread starts the copies, as far ahead as the ring allows, and warpgroups multiply.
#include "templates/arch/sm90/products.hpp"
#include "templates/arch/sm90/shared_wgmma.hpp"
#include "templates/gemm/kernels/epilogues.hpp"

constexpr int kStages = kTile.stages, kTeamWaves = kConfig.team_waves();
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
  int steps;  // stages for each tile

  DEVICE explicit Schedule(const ProductArgs& args)
      : tiles(tile_count(args)),
        stride(args.compute_units * kTile.blocks),
        steps(ceil_div(args.split_depth, kTile.line)) {}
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
DEVICE void multiply_split_stage(WaveSums& fresh, const char* stage, int wave) {
  pin_pieces(fresh);
  wgmma_fence();
  start_depths<false>(fresh, stage, wave, kMmaK, 0);
  start_depths<true>(fresh, stage, wave, 0, kMmaK);
  start_depths<true>(fresh, stage, wave, 3 * kMmaK, 2 * kMmaK);
  start_depths<true>(fresh, stage, wave, 2 * kMmaK, 3 * kMmaK);
  start_depths<true>(fresh, stage, wave, 0, 0);
  start_depths<true>(fresh, stage, wave, 2 * kMmaK, 2 * kMmaK);
  wgmma_commit();
  wgmma_wait<0>();
  pin_pieces(fresh);
}

// Calls had_all() once the tile's last stage has arrived.
template <typename HadAll>
DEVICE void multiply_tile(WaveSums& sums, const BulkRing& ring, Cursor get, int steps, int wave,
                          HadAll had_all) {
  WaveSums fresh = {};
  int in_use = 0;  // the slot whose products are still running
#pragma unroll 1
  for (int step = 0; step < steps; ++step, get.advance()) {
    wait_for_phase(ring.full(get.slot), get.parity);
    if constexpr (kConfig.terms == 1) {
      start_stage(sums, ring.stage(get.slot), wave);
      wgmma_wait<1>();
      if (step > 0) arrive_for_wave(ring.empty(in_use));
      in_use = get.slot;
    } else {
      multiply_split_stage(fresh, ring.stage(get.slot), wave);
      arrive_for_wave(ring.empty(get.slot));
#pragma unroll
      for (int p = 0; p < kConfig.wave_tiles(); ++p) {
        sums.pieces[p].map(0, [&](float x, int e) { return x + fresh.pieces[p].get(0, e); });
      }
    }
  }
  had_all();
  if constexpr (kConfig.terms == 1) {
    wgmma_wait<0>();
    pin_pieces(sums);
    arrive_for_wave(ring.empty(in_use));
  }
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
    multiply_tile(sums, ring, {slot, static_cast<int>(lap % 2)}, schedule.steps, wave, [&] {
      if (kTile.teams > 1) arrive_for_wave(ring.turn(1 - team));
    });
    sums.finish<Epilogue>(args, tile, wave);
  }
}

template <typename Epilogue, typename OwnArgs>
DEVICE void mainloop(const OwnArgs& args) {
  static_assert(kTile.line == kBoxLineElements && kTile.teams <= 2);
  SHARED_MEMORY(shared, kConfig.shared_bytes());
  const BulkRing ring(shared);
  const int wave = wave_index();
  if (wave >= kConfig.multiplying_waves()) {
    if constexpr (kConfig.moves_registers()) give_registers<40>();
    if (wave == kConfig.multiplying_waves() && elect()) copy_tiles(args, ring);
  } else {
    if constexpr (kConfig.moves_registers()) take_registers<232>();
    multiply_tiles<Epilogue>(args, ring, wave / kTeamWaves, wave % kTeamWaves);
  }
}
