// Which lane holds what on AMD, over one mma.hpp.
//
// Products are computed transposed. A lane then owns one position, so that its maximum and sum
// need one exchange, and a fragment is already laid out as the next product's operand:
//
//   lane = kMmaM * half + position     element i = streamed position 16 (i / 8) + 8 half + i % 8
#include <arch/mma>

#include "templates/device/matrix.hpp"

constexpr int kRowsPerLane = 1;      // owned positions (rows) that a lane has elements of
constexpr int kPerAccess = 8;        // consecutive elements that are neighbours in memory
constexpr int kPerVectorAccess = 8;  // distinct streamed positions of a lane among kMmaK
constexpr int kCopyGroup = 2;        // positions that one thread brings to shared memory together

using Fragment = Vector<float, kPerLane>;
using Operand = Vector<u32, kArch.doubled_operands ? 8 : 4>;

DEVICE int lane_row_of(int /*element*/) { return 0; }
DEVICE int same_column_in(int /*lane_row*/, int element) { return element; }
DEVICE int owned_index(int lane, int /*lane_row*/) { return lane % kMmaM; }
DEVICE int streamed_index(int lane, int i) { return i / 8 * kMmaK + lane / kMmaM * 8 + i % 8; }
DEVICE bool is_first_in_row(int lane) { return lane < kMmaM; }

// A vector has one float per streamed position. Where a position is kept, where a lane's floats
// among kMmaK starts, and which of them belongs to an element.
DEVICE int vector_slot(int position) { return position; }
DEVICE int vector_start(int lane) { return lane / kMmaM * 8; }
DEVICE int vector_index(int element) { return element % 8; }

// Combines x over the lanes that have elements of one row.
template <typename Op>
DEVICE float across_row(float x, Op op) {
  return op(x, as_float(other_half(as_bits(x))));
}

// The same over each kLanes neighbouring lanes, and over those that have elements of one column.
template <int kLanes, typename Op>
DEVICE float across_lanes(float x, Op op) {
  if constexpr (kLanes >= 2) x = op(x, from_xor_lane<1>(x));
  if constexpr (kLanes >= 4) x = op(x, from_xor_lane<2>(x));
  if constexpr (kLanes >= 8) x = op(x, from_xor_lane<7>(x));
  if constexpr (kLanes >= 16) x = op(x, from_xor_lane<15>(x));
  if constexpr (kLanes >= 32 && kWaveSize == 64) x = op(x, from_xor_lane<16>(x));
  return kLanes == kWaveSize ? across_row(x, op) : x;
}
template <typename Op>
DEVICE float across_column(float x, Op op) {
  return across_lanes<kMmaM>(x, op);
}

// x * factor + offset, with those of each owned position. CDNA does two at a time.
DEVICE Fragment multiply_add(Fragment x, const float (&factors)[1], const float (&offsets)[1]) {
  using Pair = Vector<float, 2>;
#pragma unroll
  for (int e = 0; e < kPerLane; e += 2) {
    const Pair pair =
        __builtin_elementwise_fma(Pair{x[e], x[e + 1]}, Pair(factors[0]), Pair(offsets[0]));
    x[e] = pair[0];
    x[e + 1] = pair[1];
  }
  return x;
}

// Makes word w, of a lane's four, what a doubled operand has at w and w + 4.
DEVICE void double_word(u32 (&words)[8], int w) {
  const u32 own = words[w], other = other_half(own);
  words[w] = is_first_in_row(lane_index()) ? own : other;
  words[w + 4] = is_first_in_row(lane_index()) ? other : own;
}

// The owned operand of one product, from a lane's 8 elements or from doubled ones.
template <int kWords>
DEVICE Operand make_operand(const u32 (&words)[kWords]) {
  constexpr int kWanted = sizeof(Operand) / 4;
  u32 all[8];
  Operand operand;
#pragma unroll
  for (int w = 0; w < kWanted; ++w) {
    if (w < kWords) all[w] = words[w];
    if (w < kWords && kWords < kWanted) {
      pin(all[w]);
      double_word(all, w);
    }
    operand[w] = all[w];
  }
  return operand;
}

// One term of a tile in shared memory.
template <TileShape kShape>
struct SharedLayout {
  static constexpr bool kRowMajor = kShape.row_major(), kTransposed = kShape.transposed();
  static constexpr int kPaddedDim = kShape.padded_dim(), kPitch = TileShape::pitch(kPaddedDim);
  static constexpr int kTransposedPitch = TileShape::pitch(kShape.positions);
  static constexpr int kTransposedOffset = kShape.row_major_bytes();

  static DEVICE int first_depth() { return kArch.doubled_operands ? 0 : lane_index() / kMmaM * 8; }

  static DEVICE Operand load_line(const char* line) {
    using Aligned __attribute__((aligned(16))) = Operand;
    return *reinterpret_cast<const Aligned*>(line + first_depth() * 2);
  }

  // Four or eight dimensions of an even position and of the next one.
  template <int kWords>
  static DEVICE void store(char* tile, int position, int first_dim, const u32 (&words)[2][kWords]) {
#pragma unroll
    for (int p = 0; kRowMajor && p < 2; ++p) {
      Vector<u32, kWords> array;
#pragma unroll
      for (int w = 0; w < kWords; ++w) array[w] = words[p][w];
      char* line = tile + (line_slot(position) + line_slot(p)) * kPitch;
      *reinterpret_cast<Vector<u32, kWords>*>(line + first_dim * 2) = array;
    }
    if constexpr (kTransposed) {
      char* column =
          tile + kTransposedOffset + line_slot(first_dim) * kTransposedPitch + position * 2;
#pragma unroll
      for (int d = 0; d < 2 * kWords; ++d) {
        const u32 a = words[0][d / 2], b = words[1][d / 2];
        *reinterpret_cast<u32*>(column + line_slot(d) * kTransposedPitch) =
            d % 2 == 0 ? low_halves(a, b) : high_halves(a, b);
      }
    }
  }

  // The operand for kMmaN positions and kMmaK dimensions.
  static DEVICE Operand over_dim(const char* tile, int first_position, int first_dim) {
    return load_line(tile + (first_position + lane_index() % kMmaN) * kPitch + first_dim * 2);
  }

  // The operand for kMmaK positions and kMmaN dimensions. If half of those are past the padded
  // ones, the first half is repeated.
  static DEVICE Operand over_positions(const char* tile, int first_position, int first_dim) {
    const int slot = first_dim + lane_index() % (first_dim + kMmaN > kPaddedDim ? kMmaK : kMmaN);
    if constexpr (kTransposed) {
      return load_line(tile + kTransposedOffset + slot * kTransposedPitch + first_position * 2);
    } else {
      const char* column =
          tile + (first_position + line_slot(first_depth())) * kPitch + slot_line(slot) * 2;
      Operand operand;
#pragma unroll
      for (int w = 0; w < static_cast<int>(sizeof(Operand)) / 4; ++w) {
        operand[w] = pair_in_column(column, w);
      }
      return operand;
    }
  }

  // A lane's 8 elements of an owned operand: of kMmaM positions by kMmaK dimensions.
  static DEVICE Words<4> owned_over_dim(const char* tile, int first_position, int first_dim) {
    const int lane = lane_index(), slot = first_position + line_slot(lane % kMmaM);
    return *reinterpret_cast<const Words<4>*>(tile + slot * kPitch +
                                              (first_dim + streamed_index(lane, 0)) * 2);
  }

  // The same of kMmaM dimensions by kMmaK positions. Those past the padded ones repeat the last.
  static DEVICE Words<4> owned_over_positions(const char* tile, int first_position, int first_dim) {
    const int lane = lane_index(), dim = smaller(first_dim + lane % kMmaM, kPaddedDim - 1);
    const int position = first_position + streamed_index(lane, 0);
    if constexpr (kTransposed) {
      return *reinterpret_cast<const Words<4>*>(tile + kTransposedOffset +
                                                line_slot(dim) * kTransposedPitch + position * 2);
    } else {
      Words<4> pairs;
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        pairs.words[w] = pair_in_column(tile + line_slot(position) * kPitch + dim * 2, w);
      }
      return pairs;
    }
  }

  // Positions 2w and 2w + 1 of a row-major column, counted from a multiple of 8.
  static DEVICE u32 pair_in_column(const char* column, int w) {
    return low_halves(*reinterpret_cast<const u16*>(column + line_slot(2 * w) * kPitch),
                      *reinterpret_cast<const u16*>(column + line_slot(2 * w + 1) * kPitch));
  }
};
