// grad_k and grad_v: a wave owns keys and streams the queries.
#include "templates/ops/attention/kernels/gradients.hpp"

// A wave's keys of one row.
struct KeyRow {
  HeadOperand k, v;
  HeadSums grad_k, grad_v;
  float masks[kTiles][kRowsPerLane];

  // Returns whether any of this lane's keys has a mask.
  DEVICE bool start(const Args& args, const BatchIndex& batch, int first) {
    const int keys = key_count(args);
    v.load(HeadMatrix(args.v, batch), first, keys);
    const float* mask = static_cast<const float*>(args.packed_mask.by_query) +
                        matrix_number(batch, args.packed_mask.shape) * round_up(keys, kStep);
    bool masked = kConfig.pair_mask;
#pragma unroll
    for (int i = 0; !kConfig.pair_mask && i < kTiles * kRowsPerLane; ++i) {
      const int t = i / kRowsPerLane, o = i % kRowsPerLane;
      const int key = first + t * kMmaM + owned_index(lane_index(), o);
      masks[t][o] = mask[vector_slot(smaller(key, keys - 1))];
      masked |= masks[t][o] != 0;
    }
    load_scaled(k, args, args.k, batch, first);
    grad_k = grad_v = {};
    return masked;
  }

  DEVICE void await() {
    k.await();
    v.await();
  }
};

struct BackwardKey {
  static constexpr int kWidth = kMmaN;
  static constexpr bool kOneLoop = kConfig.short_of_registers();

  const Args& args;
  const WorkTile& work;
  BiasStream bias;
  bool masked = false;
  KeyRow rows[kRows];

  DEVICE int unmasked(const Slot& /*stage*/) const {
    return masked || kOneLoop ? 0 : kBlockStreamed;
  }

  DEVICE void add(const Unit& unit) {
    KeyRow& row = rows[unit.row];
    const Gradients products(
        unit, args, work, bias, row.k, row.v,
        [&](int which, int /*tile*/, int e) LAMBDA { return unit.vector(which, e); },
        [&](int t, int e) LAMBDA { return row.masks[t][lane_row_of(e)]; });
    add_weighted<1>(row.grad_v, products.p, unit);
    add_weighted<0>(row.grad_k, products.ds, unit);
  }
};

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  const WorkTile work(args);
  if (work.batch.outer >= args.outers) return;
  SequenceRing ring = work.open_ring(args, shared);
  BackwardKey pass = {args, work, {args, work}};
#pragma unroll
  for (int r = 0; r < kRows; ++r) pass.masked |= pass.rows[r].start(args, work.row(r), work.first);
  pass.masked = any_in_warpgroup<kWarpgroups>(pass.masked);
  stream_sequence(args, work, ring, pass);
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (!work.has_row(r)) break;
    const int end = WorkTile::end(args);
    store_gradient(pass.rows[r].grad_k, HeadMatrix(args.grad_k, work.row(r)), work.first, end,
                   args.scale);
    store_gradient(pass.rows[r].grad_v, HeadMatrix(args.grad_v, work.row(r)), work.first, end, 1);
  }
}
