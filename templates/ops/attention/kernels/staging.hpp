// The copies of the bias and the mask that the staged forward pass reads.
#include "templates/ops/attention/kernels/terms.hpp"
#include "templates/tile/lane_reductions.hpp"

// The bias as float32 in the units of the scores, so that it can start a product as it is. The four
// tiles of a warpgroup lie together, [matrix][warpgroup's queries][step][tile][unit][lane], so that
// one bulk copy brings a stage.
DEVICE void stage_bias(const Args& args, u32 block) {
  const Packed& packed = args.packed_bias;
  const Piece piece(block, args.bias, packed.shape, packed.query_tiles, args.keys);
  float size = 0;
  if (piece.batch.outer < packed.shape.outers) {
    u32 bits[Piece::kElements];
    load_piece<false>(bits, args, args.bias, packed.source_type, piece, /*by_key=*/false);
    const int tile = piece.first_owned / kMmaM;
    const Offset group =
        (matrix_number(piece.batch, packed.shape) * packed.query_tiles + tile) / kWarpgroupWaves;
    const Offset step = group * ceil_div(args.keys, kStep) + piece.first_streamed / kStep;
    constexpr int kUnits = Piece::kElements / 4;
    auto* units = static_cast<Words<4>*>(packed.by_query) + piece.lane +
                  (step * kWarpgroupWaves + tile % kWarpgroupWaves) * kUnits * kWaveSize;
    Words<4> unit;
#pragma unroll
    for (int i = 0; i < Piece::kElements; ++i) {
      const float value = tame_nan(float_of(bits[i], packed.source_type));
      size += magnitude(value);
      unit.words[i % 4] = as_bits(value * args.to_units);
      if (i % 4 == 3) store_global(units + i / 4 * kWaveSize, unit);
    }
  }
  const bool stands_out = any_lane(!(size < kOutstandingBias));
  if (lane_index() == 0)
    args.outstanding_bias[Offset{block} * kHelperWaves + wave_index()] = stands_out;
}

// Each wave copies one row of the mask, and notes its span.
DEVICE void stage_mask(const Args& args, u32 block) {
  constexpr int kAtOnce = 8;  // loads that are in flight
  const Packed& packed = args.packed_mask;
  const BatchIndex batch = nth_matrix(block * kHelperWaves + wave_index(), packed.shape, false);
  if (batch.outer >= packed.shape.outers) return;
  const Offset number = matrix_number(batch, packed.shape);
  const int padded = round_up(args.keys, kStep);
  float* copy = static_cast<float*>(packed.by_query) + number * padded;
  int first_masked = args.keys, live_end = 0;
  float highest = -infinity(), lowest_negated = -infinity();
#pragma unroll 1
  for (int first = lane_index(); first < padded; first += kAtOnce * kWaveSize) {
    u32 bits[kAtOnce] = {};
    const auto load_all = [&](int type) LAMBDA {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const Offset key = smaller(first + i * kWaveSize, args.keys - 1);
        bits[i] = load_bits(args.mask.data,
                            matrix_offset(args.mask, batch) + key * args.mask.column, type);
      }
    };
    if (args.mask.data != nullptr) with_width_of<true>(packed.source_type, load_all);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int key = first + i * kWaveSize;
      const float value = mask_value(args, bits[i], packed.source_type);
      if (key < padded) copy[vector_slot(key)] = key < args.keys ? value : -infinity();
      if (key >= args.keys) continue;
      if (value != 0) first_masked = smaller(first_masked, key);
      if (!(value <= kAbsorbingMask * args.to_units)) live_end = key + 1;
      highest = larger(highest, value);
      lowest_negated = larger(lowest_negated, -value);
    }
  }
  const int unmasked = -static_cast<int>(wave_max(static_cast<float>(-first_masked)));
  const int live = static_cast<int>(wave_max(static_cast<float>(live_end)));
  const bool even = wave_max(highest) == -wave_max(lowest_negated);
  if (lane_index() == 0) args.key_spans[number] = {unmasked, live == 0 && !even ? args.keys : live};
}
