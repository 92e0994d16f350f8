// The softmax of a wave's queries, in two forms.
//
// Softmax needs a reference to subtract only to keep its sum within range, and bfloat16 has the
// range of float32. So the fast form subtracts nothing, and flags the tiles of queries whose sum
// turns out too large or too small. The online form keeps a running maximum, and does all of
// float16. A redo is the online form for the flagged tiles alone.

enum class Form { kFast, kOnline, kRedo };

constexpr float kSmallestSum = 0x1p-70f, kLargestSum = 0x1p100f;
constexpr float kLowest = -3.0e38f;

// The reference moves only when a score passes it by this much, so most steps skip the rescaling.
constexpr float kSlack = 8;

// A flagged tile has no results yet, so its first output holds the flag: a signalling NaN, which no
// arithmetic gives.
struct Flag {
  static constexpr u32 kBits = 0x7fa50000;
  char* place;

  DEVICE Flag(const Matrix& out, int first) : place(out.address(first, 0)) {}

  DEVICE void raise() const {
    if constexpr (kStorage == kF32) {
      *reinterpret_cast<u32*>(place) = kBits;
    } else {
      *reinterpret_cast<u16*>(place) = kBits >> 16;
    }
  }
  DEVICE bool is_raised() const {
    return kStorage == kF32 ? *reinterpret_cast<const u32*>(place) == kBits
                            : *reinterpret_cast<const u16*>(place) == kBits >> 16;
  }
};

// A wave's queries of one row.
template <Form kForm>
struct Row {
  static constexpr bool kOnline = kForm != Form::kFast;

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
      const bool in_range = checked[o] > kSmallestSum && checked[o] < kLargestSum;
      const bool exists = first + owned_index(lane_index(), o) < length;
      bad |= exists && !in_range;
    }
    return any_lane(bad);
  }

  // Stores the results, or flags. Returns whether it flagged any tile.
  DEVICE bool finish(const Args& args, const Plane& plane, int wave_first) {
    // The compiler drops every comparison with the length if it sees that none can fail.
    __builtin_assume(wave_first >= 0 && wave_first < kMaxPosition);
    const int length = kEvenQ ? 2 * kMaxPosition : query_count(args);
    const Matrix results(args.out, plane);
    bool flagged = false;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const int first = wave_first + t * kOwned;
      if (first >= length) break;
      float totals[kOwners], factors[kOwners];
#pragma unroll
      for (int o = 0; o < kOwners; ++o) {
        totals[o] = sums[t].total(o);
        factors[o] = kOnline && totals[o] == 0 ? 0 : reciprocal(totals[o]);
      }
      if (!kOnline && out_of_range(t, totals, first, length)) {
        if (lane_index() == 0) Flag(results, first).raise();
        flagged = true;
        continue;
      }
      // The vote keeps any lane from overwriting the flag before all have read it.
      if (kForm == Form::kRedo && !any_lane(Flag(results, first).is_raised())) continue;
      out.scale(t, factors);
      if (args.gate.data != nullptr) out.apply_gate(t, Matrix(args.gate, plane), first, length);
      out.store(t, results, first, length);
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
    return flagged;
  }

  static DEVICE float* statistic(const View& view, const Plane& plane, int query) {
    return static_cast<float*>(view.data) + plane_offset(view, plane) + query * view.position;
  }
};
