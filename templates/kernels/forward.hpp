// The forward pass, in two forms.
//
// Softmax needs a reference to subtract only to keep its sum within range, and bfloat16 has the
// range of float32. So the fast form subtracts nothing, and flags the tiles of queries whose sum
// turns out too large or too small. The online form keeps a running maximum. It redoes the flagged
// tiles, and does all of float16.

constexpr bool kOnline = kConfig.kernel == kForwardOnline;
constexpr float kSmallestSum = 0x1p-70f, kLargestSum = 0x1p100f;
constexpr float kLowest = -3.0e38f;

// The reference moves only when a score passes it by this much, so most steps skip the rescaling.
constexpr float kSlack = 8;

// A wave's queries of one row.
struct Row {
  OwnedRows q;
  OwnedSums out;
  RowSums sums[kTiles];
  float references[kTiles][kOwners];

  DEVICE void start(const Args& args, const Plane& plane, int first) {
    q.load(Matrix(args.q, plane), first, query_count(args));
#pragma unroll
    for (int i = 0; i < kTiles * kOwners; ++i) {
      references[i / kOwners][i % kOwners] = kOnline ? kLowest : 0;
    }
  }

  // Each query decides for itself, so its result does not depend on the others in the wave.
  DEVICE void follow_maximum(const Fragment (&scores)[kStepSpans][kTiles]) {
    float tops[kTiles][kOwners];
    bool passed = false;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
#pragma unroll
      for (float& top : tops[t]) top = kLowest;
#pragma unroll
      for (int e = 0; e < kStepSpans * kPerLane; ++e) {
        float& top = tops[t][owner_of(e % kPerLane)];
        top = larger(top, scores[e / kPerLane][t][e % kPerLane]);
      }
#pragma unroll
      for (int o = 0; o < kOwners; ++o) passed |= tops[t][o] > references[t][o] + kSlack;
    }
    if (!any_lane(passed)) return;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      float factors[kOwners];
#pragma unroll
      for (int o = 0; o < kOwners; ++o) {
        const float top = shared_max(tops[t][o]), old = references[t][o];
        references[t][o] = top > old + kSlack ? top : old;
        factors[o] = power_of_2(old - references[t][o]);
        sums[t].scale(o, factors[o]);
      }
      out.scale(t, factors);
    }
  }

  // Turns one span of scores into weights, and adds the values with them.
  DEVICE void add_values(Fragment (&scores)[kTiles], TileRef values, int local) {
#pragma unroll
    for (int e = 0; e < kTiles * kPerLane; ++e) {
      const int t = e / kPerLane, i = e % kPerLane;
      scores[t][i] = power_of_2(kOnline ? scores[t][i] - references[t][owner_of(i)] : scores[t][i]);
    }
    add_span<Second>(out, scores, values, local, sums);
  }

  // Whether the fast form's result for this tile is unusable. A NaN counts.
  DEVICE bool out_of_range(int tile, const float (&totals)[kOwners], int first, int length) const {
    float checked[kOwners];
#pragma unroll
    for (int o = 0; o < kOwners; ++o) checked[o] = totals[o];
#pragma unroll
    for (int e = 0; e < kDimChunks * 8; ++e) {
      float& total = checked[owner_of(e % kPerLane)];
      total = multiply_add(out.spans[tile][e / kPerLane][e % kPerLane], 0, total);
    }
    bool bad = false;
#pragma unroll
    for (int o = 0; o < kOwners; ++o) {
      bad |= first + owned_index(lane_index(), o) < length &&
             !(checked[o] > kSmallestSum && checked[o] < kLargestSum);
    }
    return any_lane(bad);
  }

  DEVICE void finish(const Args& args, const Plane& plane, int wave_first) {
    const int length = query_count(args);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const int first = wave_first + t * kOwned;
      if (!kEvenQ && first >= length) break;
      float totals[kOwners], factors[kOwners];
#pragma unroll
      for (int o = 0; o < kOwners; ++o) {
        totals[o] = sums[t].total(o);
        factors[o] = kOnline && totals[o] == 0 ? 0 : reciprocal(totals[o]);
      }
      if constexpr (!kOnline) {
        const bool flagged = out_of_range(t, totals, first, length);
        if (lane_index() == 0) {
          flag(args, plane, first) = flagged;
          if (flagged) *args.any_flag = 1;
        }
      } else if (args.flags != nullptr && flag(args, plane, first) == 0) {
        continue;
      }
      out.scale(t, factors);
      if (args.gate.data != nullptr) out.apply_gate(t, Matrix(args.gate, plane), first, length);
      out.store(t, Matrix(args.out, plane), first, length);
      if (args.lse.data == nullptr && args.stats.data == nullptr) continue;
#pragma unroll
      for (int o = 0; o < kOwners; ++o) {
        const int query = first + owned_index(lane_index(), o);
        if (!is_first_sharer(lane_index()) || query >= length) continue;
        if (args.lse.data != nullptr) {
          *statistic(args.lse, plane, query) = (references[t][o] + log_2(totals[o])) * kLn2;
        }
        if (args.stats.data != nullptr) {
          float* stats = statistic(args.stats, plane, query);
          stats[0] = references[t][o];
          stats[args.stats.column] = factors[o];
        }
      }
    }
  }

  static DEVICE float* statistic(const View& view, const Plane& plane, int query) {
    return static_cast<float*>(view.data) + plane_offset(view, plane) + query * view.position;
  }

  static DEVICE unsigned char& flag(const Args& args, const Plane& plane, int query) {
    return args
        .flags[plane_number(plane, args) * ceil_div(query_count(args), kOwned) + query / kOwned];
  }
};

DEVICE void attend(const Args& args, const Place& place, Ring& ring) {
  const int keys = key_count(args);
  Streams streams(args, place.block_plane, place.block_first());
  BiasStream bias(args, place);
  Row rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) rows[r].start(args, place.row(args, r), place.first);

  const bool active = kEvenQ || place.has_work(query_count(args));
  const auto masked = [&](const char* stage) LAMBDA { return is_masked(stage, place.first_row); };
  stream_sequence(args, ring, streams, keys, active, masked, [&](const Step& step) LAMBDA {
    const BiasStep step_bias = bias.next();
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Fragment scores[kStepSpans][kTiles];
#pragma unroll
      for (int s = 0; s < kStepSpans; ++s) {
        const SpanOfScores span = {args, place, step, step_bias, r, s * kSpan};
        span.start(scores[s], rows[r].q);
        span.finish(scores[s]);
      }
      if constexpr (kOnline) rows[r].follow_maximum(scores);
#pragma unroll
      for (int s = 0; s < kStepSpans; ++s) {
        rows[r].add_values(scores[s], Second::of_row(step.stage, place.first_row + r),
                           step.local + s * kSpan);
      }
    }
  });

  // One copy of the code for all rows, which shortens the compile.
#pragma unroll 1
  for (int r = 0; r < kRows && place.has_row(args, r); ++r) {
    rows[0].finish(args, place.row(args, r), place.first);
#pragma unroll
    for (int next = 1; next < kRows; ++next) rows[next - 1] = rows[next];
  }
}

// Whether any of the block's queries is flagged. Every wave gets the same answer.
DEVICE bool block_is_flagged(const Args& args, const Place& place) {
  constexpr int kBlockTiles = kWaves * kTiles;
  bool flagged = false;
  for (int i = lane_index(); i < kBlockRows * kBlockTiles; i += kWaveSize) {
    const int query = place.block_first() + i % kBlockTiles * kOwned;
    flagged |= Row::flag(args, later_row(args, place.block_plane, i / kBlockTiles),
                         smaller(query, query_count(args) - 1)) != 0;
  }
  return any_lane(flagged);
}

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  constexpr bool kRedo = kOnline && kStorage != kF16;
  if (kRedo && *args.any_flag == 0) return;
  Ring ring(args, shared);
  // A redo is rare, so a few blocks walk over all the work: they are quick to launch and to end.
  for (u32 block = block_index();; block += kRedoBlocks) {
    const Place place = place_of_block(args, block, query_count(args));
    if (place.block_plane.outer >= args.outers) return;
    if (!kRedo || block_is_flagged(args, place)) attend(args, place, ring);
    if (!kRedo) return;
    barrier();
  }
}
