// Matrix operands and their products, in any precision.

constexpr int kDimChunks = kPaddedDim / kChunk;
constexpr int kDimSpans = ceil_div(kPaddedDim, kSpan);
constexpr int kStepSpans = kStep / kSpan;
constexpr int kStepUnroll = kConfig.layer == kMma ? kSteps : 1;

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

// sum += owned x streamed. Products of terms that float32 could not hold are left out. The others
// are added smallest first, and apart from `sum`, since matrix cores may truncate as they add.
// The order is that of the query side, so every kernel gets the same scores.
DEVICE void accumulate(Fragment& sum, const Terms<Operand>& owned, const Terms<Operand>& streamed) {
  if constexpr (kTerms == 1) {
    multiply(sum, owned.term[0], streamed.term[0]);
  } else {
    Fragment product = {};
#pragma unroll
    for (int order = kTerms - 1; order >= 0; --order) {
#pragma unroll
      for (int i = 0; i <= order; ++i) {
        const int t = kConfig.kernel == kBackwardKey ? order - i : i;
        multiply(product, owned.term[t], streamed.term[order - t]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sum[i] += product[i];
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

  // Adds the dot products with one span of a streamed tile.
  template <typename Copy>
  DEVICE void dot(Fragment (&sums)[kTiles], const char* streamed, int position) const {
#pragma unroll
    for (int chunk = 0; chunk < kDimChunks; ++chunk) {
      const Terms<Operand> operand = Copy::over_dim(streamed, position, chunk * kChunk);
#pragma unroll
      for (int t = 0; t < kTiles; ++t) accumulate(sums[t], chunks[t][chunk], operand);
    }
  }
};

// A wave's positions of one row of the output, or of a gradient.
struct OwnedSums {
  Fragment spans[kTiles][kDimSpans] = {};

  // Adds one chunk of a streamed tile, with these weights.
  template <typename Copy>
  DEVICE void add(const Terms<Operand> (&weights)[kTiles], const char* streamed, int position) {
#pragma unroll
    for (int span = 0; span < kDimSpans; ++span) {
      const Terms<Operand> operand = Copy::over_positions(streamed, position, span * kSpan);
#pragma unroll
      for (int t = 0; t < kTiles; ++t) accumulate(spans[t][span], weights[t], operand);
    }
  }

  // Stores one tile, which starts at position `first`, times a factor for each owned position and
  // the sigmoid of `gate`, if `gated`.
  DEVICE void store(int tile, const Matrix& matrix, int first, int length,
                    const float (&factors)[kOwners], bool gated = false,
                    const Matrix& gate = {}) const {
#pragma unroll
    for (int e = 0; e < kDimChunks * 8; e += kRun) {
      const int span = e / kPerLane, i = e % kPerLane, lane = lane_index();
      const int position = first + owned_index(lane, owner_of(i));
      const int column = span * kSpan + streamed_index(lane, i);
      if (position >= length) continue;
      float values[kRun];
#pragma unroll
      for (int j = 0; j < kRun; ++j) values[j] = spans[tile][span][i + j] * factors[owner_of(i)];
      if (gated) {
        const auto run = gate.load<kRun>(position, column);
#pragma unroll
        for (int j = 0; j < kRun; ++j) values[j] *= sigmoid(run[j]);
      }
      matrix.store(position, column, values);
    }
  }
};
