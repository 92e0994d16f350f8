// Matrix operands, in any precision.

constexpr int kDimChunks = kPaddedDim / kChunk;
constexpr int kDimSpans = ceil_div(kPaddedDim, kSpan);
constexpr int kStepSpans = kStep / kSpan;

// A number as the sum of kTerms 16-bit numbers, the largest first.
template <typename T>
struct Terms {
  T term[kTerms];
};

template <bool kComputed>
DEVICE Terms<u32> split(float a, float b) {
  Terms<u32> pair;
#pragma unroll
  for (int t = 0; t < kTerms; ++t) {
    const bool quickly = kCompute == kBF16 && (kComputed || t > 0);
    pair.term[t] = quickly ? pack_bf16_quickly(a, b) : narrow<kCompute>(a, b);
    a -= widen<kCompute>(pair.term[t], 0);
    b -= widen<kCompute>(pair.term[t], 1);
  }
  return pair;
}

// Pair number `i` of a run of q, k or v.
template <int kCount>
DEVICE Terms<u32> input_pair(const Run<kStorage, kCount>& run, int i) {
  if constexpr (kStorage == kF32) return split<false>(run[2 * i], run[2 * i + 1]);
  return {{run.words[i]}};
}

DEVICE Terms<Operand> to_operand(const Terms<u32> (&pairs)[4]) {
  Terms<Operand> operand;
#pragma unroll
  for (int t = 0; t < kTerms; ++t) {
    operand.term[t] =
        make_operand({pairs[0].term[t], pairs[1].term[t], pairs[2].term[t], pairs[3].term[t]});
  }
  return operand;
}

// Elements first..+7 of a fragment, as the owned operand of the next product.
DEVICE Terms<Operand> to_operand(const Fragment& fragment, int first) {
  Terms<u32> pairs[4];
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    pairs[w] = split<true>(fragment[first + 2 * w], fragment[first + 2 * w + 1]);
  }
  return to_operand(pairs);
}

// Calls visit(term of the owned operand, term of the streamed one) for the products of this order
// of magnitude: 0 is the largest, and float32 cannot hold those from kTerms on. The sequence is
// that of the query side, so every kernel gets the same scores.
template <typename Visit>
DEVICE void for_each_product(int order, Visit visit) {
#pragma unroll
  for (int i = 0; i <= order; ++i) {
    const int t = kConfig.kernel == kBackwardKey ? order - i : i;
    visit(t, order - t);
  }
}

// A wave's positions of one row of q, or of a tensor like it.
struct OwnedRows {
  Terms<Operand> chunks[kTiles][kDimChunks];

  // Positions past `length` repeat the last one.
  DEVICE void load(const Matrix& matrix, int first, int length) {
#pragma unroll
    for (int i = 0; i < kTiles * kDimChunks; ++i) {
      const int tile = i / kDimChunks, chunk = i % kDimChunks, lane = lane_index();
      Terms<u32> pairs[4];
#pragma unroll
      for (int e = 0; e < 8; e += kRun) {
        const int position = first + tile * kOwned + owned_index(lane, owner_of(e));
        const auto run = matrix.load<kRun>(smaller(position, length - 1),
                                           chunk * kChunk + streamed_index(lane, e));
#pragma unroll
        for (int w = 0; w < kRun / 2; ++w) pairs[e / 2 + w] = input_pair(run, w);
      }
      chunks[tile][chunk] = to_operand(pairs);
    }
  }
};

// A wave's positions of one row of the output, or of a gradient.
struct OwnedSums {
  Fragment spans[kTiles][kDimSpans] = {};

  // Calls visit(run's first element, its position, its column) for each run of a tile.
  template <typename Visit>
  static DEVICE void for_each_run(int first, int length, Visit visit) {
#pragma unroll
    for (int o = 0; o < kOwners; ++o) {
      const int position = first + owned_index(lane_index(), o);
      if (position >= length) continue;
#pragma unroll
      for (int e = 0; e < kDimChunks * 8; e += kRun) {
        if (owner_of(e % kPerLane) != o) continue;
        visit(e, position, e / kPerLane * kSpan + streamed_index(lane_index(), e % kPerLane));
      }
    }
  }

  // Multiplies one tile by a factor for each owned position.
  DEVICE void scale(int tile, const float (&factors)[kOwners]) {
#pragma unroll
    for (int e = 0; e < kDimChunks * 8; ++e) {
      spans[tile][e / kPerLane][e % kPerLane] *= factors[owner_of(e % kPerLane)];
    }
  }

  // Multiplies one tile, which starts at position `first`, by the sigmoid of `gate`.
  DEVICE void apply_gate(int tile, const Matrix& gate, int first, int length) {
    for_each_run(first, length, [&](int e, int position, int column) LAMBDA {
      const auto run = gate.load<kRun>(position, column);
#pragma unroll
      for (int j = 0; j < kRun; ++j) spans[tile][e / kPerLane][e % kPerLane + j] *= sigmoid(run[j]);
    });
  }

  DEVICE void store(int tile, const Matrix& matrix, int first, int length) const {
#ifdef GATHERS_RUNS
    if constexpr (kAligned && kStorage != kF32 && kPaddedDim % 32 == 0) {
#pragma unroll
      for (int i = 0; i < kPaddedDim / 32 * kOwners; ++i) {
        const int o = i % kOwners, column = i / kOwners * 32 + lane_index() % 4 * 8;
        Words<4> run;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int e = i / kOwners * 16 + j * 4 + o * 2;
          const Fragment& span = spans[tile][e / kPerLane];
          run.words[j] = narrow<kStorage>(span[e % kPerLane], span[e % kPerLane + 1]);
        }
        gather_run(run.words);
        const int position = first + owned_index(lane_index(), o);
        if (position < length && column < kHeadDim) {
          *reinterpret_cast<Words<4>*>(matrix.address(position, column)) = run;
        }
      }
      return;
    }
#endif
    for_each_run(first, length, [&](int e, int position, int column) LAMBDA {
      float values[kRun];
#pragma unroll
      for (int j = 0; j < kRun; ++j) values[j] = spans[tile][e / kPerLane][e % kPerLane + j];
      matrix.store(position, column, values);
    });
  }
};
