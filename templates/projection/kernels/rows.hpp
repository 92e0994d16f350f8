// A wave's rows, which may lie anywhere, and their norm.
#include "templates/device/square_root.hpp"
#include "templates/projection/kernels/squares.hpp"

// The generator defines kConfig here.
#include <configuration>

constexpr int kType = kConfig.type, kTerms = kConfig.terms, kChannels = kConfig.channels;
constexpr int kSquares = kChannels / kSquare;
constexpr int kSquareAccesses = kSquare / 8 / kLanesPerRow;  // of a lane, for each of its rows
constexpr int kSquareElements = SquareSums<>::kElements;

// The type of the GEMM's sums.
constexpr int kSumsType = kTerms == 1 ? kF16 : kF32;

// Calls visit(lane row, access) for a lane's accesses among kSquare channels.
template <typename Visit>
DEVICE void for_each_square_access(Visit visit) {
#pragma unroll
  for (int i = 0; i < kSquareAccesses * kRowsPerLane; ++i)
    visit(i % kRowsPerLane, i / kRowsPerLane);
}

// A lane's part of kSquare channels, as memory holds them.
template <int kStored>
struct StoredSquare {
  static constexpr int kBytes = kStored == kF32 ? 4 : 2;

  // A reference to one of AMD's vectors needs more alignment than an array in memory has.
  alignas(AMD ? 32 : 16) AlignedArray<kStored, 8> arrays[kRowsPerLane][kSquareAccesses];

  DEVICE float operator[](int e) const { return arrays[lane_row_of(e)][access_of(e)][index_of(e)]; }

  // offset(lane row, channel) says how many elements from `data` 8 channels begin.
  template <typename Locate>
  DEVICE void load(const void* data, Locate offset) {
    for_each_square_access([&](int r, int a) LAMBDA {
      load_global(arrays[r][a],
                  static_cast<const char*>(data) + offset(r, first_channel(a)) * kBytes);
    });
  }

  // Keeps the compiler from holding on to floats that it has made of these.
  DEVICE void forget() {
    for_each_square_access([&](int r, int a) LAMBDA { complete(arrays[r][a].words); });
  }
};

// Where a lane's rows begin in a tensor whose channels are dense.
struct Rows {
  void* data;
  Offset starts[kRowsPerLane];

  DEVICE StoredSquare<kType> load(int square) const {
    StoredSquare<kType> stored;
    stored.load(data, [&](int r, int c) LAMBDA { return starts[r] + square * kSquare + c; });
    return stored;
  }

  // Writes value(element) in the rows that are real.
  template <typename Value>
  DEVICE void store(int square, const bool (&is_real)[kRowsPerLane], Value value) const {
    for_each_square_access([&](int r, int a) LAMBDA {
      AlignedArray<kType, 8> array;
#pragma unroll
      for (int i = 0; i < 8; i += 2)
        array.set_pair(i, value(element_of(r, a, i)), value(element_of(r, a, i + 1)));
      const Offset offset = starts[r] + square * kSquare + first_channel(a);
      if (is_real[r])
        store_global(static_cast<char*>(data) + offset * StoredSquare<kType>::kBytes, array);
    });
  }
};

// One of a GroupHeader's vectors, by a lane's elements.
struct OutputVector {
  alignas(AMD ? 32 : 16) AlignedArray<kF32, 8> arrays[kSquareAccesses];

  DEVICE explicit OutputVector(const float* vector) {
#pragma unroll
    for (int a = 0; a < kSquareAccesses; ++a) load_global(arrays[a], vector + first_channel(a));
  }
  DEVICE float operator[](int e) const { return arrays[access_of(e)][index_of(e)]; }
};

// Rows with the mean 0 and the deviation kNormGain. The norm's weight and bias are packed.
struct NormalisedRows {
  SquareOperand<kTerms> squares[kSquares];

  DEVICE NormalisedRows(const Rows& rows, float eps) {
    StoredSquare<kType> x[kSquares];
#pragma unroll
    for (int s = 0; s < kSquares; ++s) x[s] = rows.load(s);
    const auto mean_of = [&](float(&means)[kRowsPerLane], auto add) LAMBDA {
#pragma unroll
      for (StoredSquare<kType>& square : x) {
        float sums[kRowsPerLane] = {};
#pragma unroll
        for (int e = 0; e < kSquareElements; ++e)
          sums[lane_row_of(e)] = add(sums[lane_row_of(e)], square[e], lane_row_of(e));
#pragma unroll
        for (int r = 0; r < kRowsPerLane; ++r) means[r] += sums[r];
        square.forget();
      }
#pragma unroll
      for (float& mean : means) mean = sum_across_row(mean) * (1.0f / kChannels);
    };
    float means[kRowsPerLane] = {}, gains[kRowsPerLane] = {};
    mean_of(means, [](float sum, float value, int /*r*/) LAMBDA { return sum + value; });
    mean_of(gains, [&](float sum, float value, int r)
                       LAMBDA { return multiply_add(value - means[r], value - means[r], sum); });
#pragma unroll
    for (float& gain : gains) gain = inverse_square_root(gain + eps) * kNormGain;
#pragma unroll
    for (int s = 0; s < kSquares; ++s) {
      squares[s].set(0, [&](int e) LAMBDA {
        return (x[s][e] - means[lane_row_of(e)]) * gains[lane_row_of(e)];
      });
      squares[s].await();
    }
  }

  // The outputs of one group of the weights.
  DEVICE SquareSums<> project(const char* weights, int number) const {
    const Group<kTerms> group(weights, kChannels, number);
    SquareSums<> sums = {};
#pragma unroll
    for (int s = 0; s < kSquares; ++s) multiply_square<kGlobal>(sums, squares[s], group.square(s));
    const OutputVector units(group.header().units), offsets(group.header().offsets);
    sums.map(0, [&](float x, int e) LAMBDA { return multiply_add(x, units[e], offsets[e]); });
    return sums;
  }
};

// A wave's place among the rows [line, position]. Neighbouring blocks take neighbouring lines.
struct WavePlace {
  int line, first;  // the wave's first position

  DEVICE explicit WavePlace(int lines) {
    u32 block = block_index();
    line = take(block, lines);
    first = (static_cast<int>(block) * kConfig.waves + wave_index()) * kMmaM;
  }

  // Where a lane has two rows, they are neighbours.
  DEVICE int position(int lane_row) const {
    return first + owned_index(lane_index(), 0) * kRowsPerLane + lane_row;
  }

  // Positions past the last repeat it.
  DEVICE Rows rows_in(const Array& tensor, int positions) const {
    Rows rows = {tensor.data};
#pragma unroll
    for (int r = 0; r < kRowsPerLane; ++r)
      rows.starts[r] = offset_of(tensor, 0, line, smaller(position(r), positions - 1));
    return rows;
  }
};
