// grad_q and the sums for grad_bias. A wave adds up dS of the rows that it has side by side, and
// adds that to its own part of the workspace. The reduce kernel then adds the splits of the rows.
#include "templates/ops/attention/kernels/gradients.hpp"

// A wave's queries of one row.
struct QueryRow {
  HeadOperand q, grad;
  HeadSums grad_q;
  float stats[kStatCount][kTiles][kRowsPerLane];

  DEVICE void start(const Args& args, const WorkTile& work, int r) {
    const BatchIndex batch = work.row(r);
    const int padded = round_up(query_count(args), kStep);
    const float* all = args.query_stats + matrix_number(batch, args) * kStatCount * padded;
    grad.load(HeadMatrix(args.grad_ungated, batch), work.first, query_count(args));
#pragma unroll
    for (int i = 0; i < kTiles * kRowsPerLane; ++i) {
      const int t = i / kRowsPerLane, o = i % kRowsPerLane;
      const int query = work.first + t * kMmaM + owned_index(lane_index(), o);
      const int slot = vector_slot(smaller(query, padded - 1));
      // A row past the last gets a softmax of zeros.
      stats[kLogSum][t][o] = work.has_row(r) ? all[slot] : infinity();
      stats[kMinusDelta][t][o] = all[padded + slot];
    }
    load_scaled(q, args, args.q, batch, work.first);
    grad_q = {};
  }

  DEVICE void await() {
    q.await();
    grad.await();
  }
};

struct BackwardQuery {
  static constexpr int kWidth = kMmaN;
  using Partials = PairCursor<kF32>;

  const Args& args;
  const WorkTile& work;
  BiasStream bias;
  Partials partials;
  bool adds = false;  // earlier rows have written the partial sums
  QueryRow rows[kRows];
  AccumulatorTile<kTiles, kWidth> grad_bias;

  DEVICE int unmasked(const Slot& stage) const { return unmasked_keys(stage, work.first_row); }

  DEVICE void add(const Unit& unit) {
    QueryRow& row = rows[unit.row];
    // Else each would be kept as a whole fragment.
#pragma unroll
    for (int i = 0; kRows > 1 && i < kStatCount * kTiles * kRowsPerLane; ++i) {
      complete(
          row.stats[i % kStatCount][i / kStatCount / kRowsPerLane][i / kStatCount % kRowsPerLane]);
    }
    const Gradients products(
        unit, args, work, bias, row.q, row.grad,
        [&](int which, int t, int e) LAMBDA { return row.stats[which][t][lane_row_of(e)]; },
        [&](int /*tile*/, int e) LAMBDA { return unit.vector(0, e); });
    add_weighted<0>(row.grad_q, products.ds, unit);
#pragma unroll
    for (int t = 0; kConfig.bias_gradient && t < kTiles; ++t) {
#pragma unroll
      for (int e = 0; e < kPerLane; ++e) {
        const float ds = products.ds.get(t, e);
        grad_bias.set(t, e, unit.row == 0 ? ds : grad_bias.get(t, e) + ds);
      }
      // Several rows leave no registers for sums that the compiler has put off.
      complete(grad_bias.fragments[t][0]);
      for (Fragment& sum : row.grad_q.fragments[t]) {
        if constexpr (kMmaN == kMmaK) complete(sum);
      }
      if (unit.row == kRows - 1 && work.first + t * kMmaM < WorkTile::end(args)) save(unit, t);
    }
  }

  DEVICE void save(const Unit& unit, int t) {
#ifndef ADDS_IN_MEMORY
    if (adds) {
      grad_bias.map(
          t, [&](float x, int e) LAMBDA { return x + partials.read(t, unit.position(), e); });
    }
#endif
#pragma unroll
    for (int e = 0; e < kPerLane; e += 4) {
      Partials::Piece piece;
#pragma unroll
      for (int j = 0; j < 4; ++j) piece.words[j] = as_bits(grad_bias.get(t, e + j));
#ifdef ADDS_IN_MEMORY
      if (adds) {
        add_global(partials.piece(t, unit.position(), e), piece);
        continue;
      }
#endif
      store_global(partials.piece(t, unit.position(), e), piece);
    }
  }
};

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  WorkTile work(args);
  if (work.batch.outer >= args.outers) return;
  SequenceRing ring = work.open_ring(args, shared);
  const Offset split =
      matrix_number({work.batch.outer, work.batch.inner, work.row_block, work.batch.head},
                    {args.outers, args.inners, args.splits, args.heads});
  BackwardQuery pass = {
      args,
      work,
      {args, work},
      {args, args.bias_partials, split, ceil_div(query_count(args), kMmaM), work.first}};
#pragma unroll 1
  for (;; pass.adds = true) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) pass.rows[r].start(args, work, r);
    stream_sequence(args, work, ring, pass);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (!work.has_row(r)) break;
      store_gradient(pass.rows[r].grad_q, HeadMatrix(args.grad_q, work.row(r)), work.first,
                     WorkTile::end(args), args.scale);
    }
    if (!work.next_rows()) return;
    pass.bias.rewind(args, work);
  }
}
