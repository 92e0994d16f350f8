// Tiles in a wave's registers: kCount times kMmaM owned positions, by kColumns.
#include "templates/tile/lane_reductions.hpp"

// Calls visit(first element, position, column) for each of a lane's accesses to one tile.
template <int kElements, typename Visit>
DEVICE void for_each_access(int first, Visit visit) {
  const int lane = lane_index();
#pragma unroll
  for (int e = 0; e < kElements; e += kPerAccess) {
    visit(e, first + owned_index(lane, lane_row_of(e)), streamed_index(lane, e));
  }
}

// Floats, as products give them.
template <int kCount, int kColumns>
struct AccumulatorTile {
  static constexpr int kFragments = ceil_div(kColumns, kMmaN);
  static constexpr int kElements = ceil_div(kColumns, kMmaK) * 8;  // of a lane, in one tile

  Fragment fragments[kCount][kFragments];

  DEVICE float get(int tile, int e) const { return fragments[tile][e / kPerLane][e % kPerLane]; }
  DEVICE void set(int tile, int e, float x) { fragments[tile][e / kPerLane][e % kPerLane] = x; }

  // Replaces each element of a tile by change(it, its index).
  template <typename Change>
  DEVICE void map(int tile, Change change) {
#pragma unroll
    for (int e = 0; e < kElements; ++e) set(tile, e, change(get(tile, e), e));
  }

  DEVICE void scale(int tile, const float (&factors)[kRowsPerLane]) {
    map(tile, [&](float x, int e) LAMBDA { return x * factors[lane_row_of(e)]; });
  }

  // Replaces each element by change(it, the matrix's). Positions past `length` repeat the last.
  template <typename Source, typename Change>
  DEVICE void combine(int tile, const Source& matrix, int first, int length, Change change) {
    for_each_access<kElements>(first, [&](int e, int position, int column) LAMBDA {
      const auto array = matrix.template load<kPerAccess>(smaller(position, length - 1), column);
#pragma unroll
      for (int j = 0; j < kPerAccess; ++j) set(tile, e + j, change(get(tile, e + j), array[j]));
    });
  }

  template <int kType, bool kIsAligned>
  DEVICE void store(int tile, const Matrix<kType, kColumns, kIsAligned>& matrix, int first,
                    int length) const {
    if constexpr (kPerAccess == 2 && kIsAligned && kType != kF32 && kElements % 16 == 0) {
      const int lane = lane_index();
#pragma unroll
      for (int i = 0; i < kElements / 16 * kRowsPerLane; ++i) {
        const int o = i % kRowsPerLane, column = i / kRowsPerLane * 32 + lane % 4 * 8;
        AlignedArray<kType, 8> array;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int e = i / kRowsPerLane * 16 + j * 4 + o * 2;
          array.set_pair(2 * j, get(tile, e), get(tile, e + 1));
        }
        widen_access(array);
        const int position = first + owned_index(lane, o);
        if (position < length && matrix.has(column)) {
          store_global(matrix.address(position, column), array);
        }
      }
    } else {
      for_each_access<kElements>(first, [&](int e, int position, int column) LAMBDA {
        float values[kPerAccess];
#pragma unroll
        for (int j = 0; j < kPerAccess; ++j) values[j] = get(tile, e + j);
        if (position < length) matrix.store(position, column, values);
      });
    }
  }
};

// The owned side of products. Where operands are doubled, one that is kResident through a loop is
// kept so, unless its terms leave no registers for that.
template <typename F, int kCount, int kColumns, bool kResident = false>
struct OperandTile {
  using Numbers = F;
  static constexpr int kTileCount = kCount, kChunks = ceil_div(kColumns, kMmaK);
  static constexpr int kWords = kArch.doubled_operands && kResident && F::kTerms == 1 ? 8 : 4;

  u32 words[kCount][kChunks][F::kTerms][kWords];

  DEVICE Operand operand(int tile, int chunk, int term) const {
    return make_operand(words[tile][chunk][term]);
  }

  // split(pairs, e) gives the terms of elements e and e + 1.
  template <typename Split>
  DEVICE void fill(int tile, Split split) {
#pragma unroll
    for (int i = 0; i < kChunks * 4; ++i) {
      u32 pairs[F::kTerms];
      split(pairs, 2 * i);
#pragma unroll
      for (int t = 0; t < F::kTerms; ++t) words[tile][i / 4][t][i % 4] = pairs[t];
      if constexpr (kWords == 8) double_word(words[tile][i / 4][0], i % 4);
    }
  }

  template <typename Value>
  DEVICE void set(int tile, Value value) {
    fill(tile, [&](auto& pairs, int e) LAMBDA { F::split(pairs, value(e), value(e + 1)); });
  }

  // Positions past `length` repeat the last one.
  template <int kType, bool kIsAligned>
  DEVICE void load(const Matrix<kType, kColumns, kIsAligned>& matrix, int first, int length) {
#pragma unroll
    for (int t = 0; t < kCount; ++t) {
      AlignedArray<kType, kPerAccess> arrays[kChunks * 8 / kPerAccess];
      for_each_access<kChunks * 8>(first + t * kMmaM, [&](int e, int position, int column) LAMBDA {
        arrays[e / kPerAccess].assign(
            matrix.template load<kPerAccess>(smaller(position, length - 1), column));
      });
      fill(t, [&](auto& pairs, int e)
                  LAMBDA { F::split(pairs, arrays[e / kPerAccess], e % kPerAccess / 2); });
    }
  }

  // From a tile in shared memory: its positions from the reference's on, by its first dimensions.
  template <typename Ref>
  DEVICE void load_shared(const Ref& from) {
    fill_chunks([&](int tile, int chunk, int term) LAMBDA {
      return Ref::Layout::owned_over_dim(from.term(term), from.position + tile * kMmaM,
                                         chunk * kMmaK);
    });
  }

  // Its dimensions from `first_dim` on, by its positions from the reference's on.
  template <typename Ref>
  DEVICE void load_shared_transposed(const Ref& from, int first_dim) {
    fill_chunks([&](int tile, int chunk, int term) LAMBDA {
      return Ref::Layout::owned_over_positions(from.term(term), from.position + chunk * kMmaK,
                                               first_dim + tile * kMmaM);
    });
  }

  // read(tile, chunk, term) gives a lane's 8 elements.
  template <typename Read>
  DEVICE void fill_chunks(Read read) {
#pragma unroll
    for (int i = 0; i < kCount * kChunks * F::kTerms; ++i) {
      const int tile = i % kCount, chunk = i / kCount % kChunks, term = i / kCount / kChunks;
      const Words<4> pairs = read(tile, chunk, term);
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        words[tile][chunk][term][w] = pairs.words[w];
        if constexpr (kWords == 8) double_word(words[tile][chunk][term], w);
      }
    }
  }

  template <typename Visit>
  DEVICE void for_each_word(Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount * kChunks * F::kTerms; ++i) {
#pragma unroll
      for (u32& pair : words[i % kCount][i / kCount % kChunks][i / kCount / kChunks]) visit(pair);
    }
  }

  DEVICE void negate() {
    for_each_word([](u32& pair) LAMBDA { pair ^= 0x80008000u; });
  }

  // Waits for the loads here, so that no loop has that wait.
  DEVICE void await() {
    for_each_word([](u32& pair) LAMBDA { complete(pair); });
  }
};

// Calls visit(term of the owned operand, term of the streamed one) for the products of this order
// of magnitude: 0 is the largest, and those from the number of terms on are dropped. kMirrored
// gives the bits of the product whose operands have changed sides.
template <bool kMirrored, typename Visit>
DEVICE void for_each_product(int order, Visit visit) {
#pragma unroll
  for (int i = 0; i <= order; ++i) visit(kMirrored ? order - i : i, kMirrored ? i : order - i);
}

// One row's tile in shared memory. The offset is kept apart because it is mostly a constant.
template <TileShape kShape>
struct SharedRef {
  using Layout = SharedLayout<kShape>;
  static constexpr int kTermBytes = kShape.term_bytes();

  const char* stage;
  int offset, position;

  DEVICE const char* term(int t) const { return stage + offset + t * kTermBytes; }
};

// The sums of a tile's lines, which mma_nn() gets from a product with ones. Lane row o's is at 2o.
struct LineSums {
  float values[4];
};
