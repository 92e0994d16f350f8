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
#pragma unroll
      for (int e = 0; e < kDimSpans * kPerLane; ++e) {
        out.spans[t][e / kPerLane][e % kPerLane] *= factors[owner_of(e % kPerLane)];
      }
    }
  }

  // Turns one span of scores into weights, and adds the values with them.
  DEVICE void add_values(Fragment (&scores)[kTiles], const char* values, int local) {
#pragma unroll
    for (int first = 0; first < kPerLane; first += 8) {
      Terms<Operand> weights[kTiles];
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
#pragma unroll
        for (int i = first; i < first + 8; ++i) {
          scores[t][i] =
              power_of_2(kOnline ? scores[t][i] - references[t][owner_of(i)] : scores[t][i]);
        }
        weights[t] = to_operand(scores[t], first);
        sums[t].add(scores[t], first, weights[t].term[0]);
      }
      out.add<Streams::Second>(weights, values, local + first * 2);
    }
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

  DEVICE void finish(const Args& args, const Plane& plane, int wave_first) const {
    const int length = query_count(args);
    const Matrix output(args.out, plane), gate(args.gate, plane);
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
      out.store(t, output, first, length, factors, args.gate.data != nullptr, gate);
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
    return args.flags[plane_number(plane, all_planes(args)) * ceil_div(query_count(args), kOwned) +
                      query / kOwned];
  }
};

DEVICE void attend(const Args& args, const Place& place, char* shared) {
  const int keys = key_count(args);
  Streams streams;
  streams.aim_at_keys(args, place.block_plane);
  const BiasStep::Reader bias_reader(args, args.packed_bias, place.block_plane, place.first);
  BiasStep bias;
  bias.fetch(bias_reader, 0);
  Row rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) rows[r].start(args, place.row(args, r), place.first);

  const bool active = kEvenQ || place.first < query_count(args);
  stream_sequence(shared, streams, keys, active,
                  [&](const char* stage, int local, int position) LAMBDA {
                    Fragment start[kStepSpans][kTiles];
                    bias.advance(start, args, bias_reader, position, keys);
#pragma unroll
                    for (int r = 0; r < kRows; ++r) {
                      const int stage_row = place.first_row + r;
                      Fragment scores[kStepSpans][kTiles];
#pragma unroll
                      for (int s = 0; s < kStepSpans; ++s) {
#pragma unroll
                        for (int t = 0; t < kTiles; ++t) scores[s][t] = start[s][t];
                        score_keys(scores[s], args, rows[r].q, place.row(args, r), place.first,
                                   stage, stage_row, local + s * kSpan, position + s * kSpan);
                      }
                      if constexpr (kOnline) rows[r].follow_maximum(scores);
#pragma unroll
                      for (int s = 0; s < kStepSpans; ++s) {
                        rows[r].add_values(scores[s], Streams::second_tile(stage, stage_row),
                                           local + s * kSpan);
                      }
                    }
                  });

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (place.has_row(args, r)) rows[r].finish(args, place.row(args, r), place.first);
  }
}

// Whether any of the block's queries is flagged. Every wave gets the same answer.
DEVICE bool block_is_flagged(const Args& args, const Place& place) {
  constexpr int kBlockTiles = kWaves * kTiles;
  bool flagged = false;
  for (int i = lane_index(); i < kBlockRows * kBlockTiles; i += kWaveSize) {
    const int query = place.first / kBlockOwned * kBlockOwned + i % kBlockTiles * kOwned;
    flagged |= Row::flag(args, later_row(args, place.block_plane, i / kBlockTiles),
                         smaller(query, query_count(args) - 1)) != 0;
  }
  return any_lane(flagged);
}

KERNEL(kThreads, kOccupancy) KERNEL_NAME(ARGS) {
  const Args& args = in_place(parameter);
  SHARED_MEMORY(shared, kSharedBytes);
  constexpr bool kRedo = kOnline && kStorage != kF16;
  if (kRedo && *args.any_flag == 0) return;
  // A redo is rare, so a few blocks walk over all the work: they are quick to launch and to end.
  for (u32 block = block_index();; block += kRedoBlocks) {
    const Place place = place_of_block(args, block, query_count(args));
    if (place.block_plane.outer >= args.outers) return;
    if (!kRedo || block_is_flagged(args, place)) attend(args, place, shared);
    if (!kRedo) return;
    barrier();
  }
}
