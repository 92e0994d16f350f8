// Which lane holds what on NVIDIA. A fragment is 16 owned by 16 streamed positions for mma,
// and two such side by side for wgmma.
// With lane = 4g + t, a fragment's elements are
//
//                 streamed 2t, 2t+1    streamed 8+2t, 9+2t
//   owned g            0, 1                 4, 5
//   owned 8 + g        2, 3                 6, 7
//
// which, packed in pairs, is also the layout of the next product's owned operand.
#include "templates/device/matrix.hpp"

constexpr int kRowsPerLane = 2;      // owned positions (rows) that a lane has elements of
constexpr int kPerAccess = 2;        // consecutive elements that are neighbours in memory
constexpr int kPerVectorAccess = 4;  // distinct streamed positions of a lane among kMmaK
constexpr int kCopyGroup = 1;        // positions that one thread brings to shared memory together

struct Fragment {
  float values[kPerLane];

  DEVICE float& operator[](int i) { return values[i]; }
  DEVICE float operator[](int i) const { return values[i]; }
};

using Operand = Words<4>;

DEVICE int lane_row_of(int element) { return element / 2 % 2; }
DEVICE int same_column_in(int lane_row, int element) { return (element & ~2) | lane_row * 2; }
DEVICE int owned_index(int lane, int lane_row) { return lane_row * 8 + lane / 4; }
DEVICE int streamed_index(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }
DEVICE bool is_first_in_row(int lane) { return lane % 4 == 0; }

// A vector has one float per streamed position. Where a position is kept, where a lane's floats
// among kMmaK starts, and which of them belongs to an element.
DEVICE int vector_slot(int p) { return (p & ~14) | (p & 6) << 1 | (p & 8) >> 2; }
DEVICE int vector_start(int lane) { return lane % 4 * 4; }
DEVICE int vector_index(int element) { return element / 4 * 2 + element % 2; }

// Combines x over each kLanes neighbouring lanes.
template <int kLanes, typename Op>
DEVICE float across_lanes(float x, Op op) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) x = op(x, shuffle_xor(x, mask));
  return x;
}

// The same over the lanes that have elements of one row, or of one column.
template <typename Op>
DEVICE float across_row(float x, Op op) {
  return across_lanes<4>(x, op);
}
template <typename Op>
DEVICE float across_column(float x, Op op) {
  x = op(x, shuffle_xor(x, 4));
  x = op(x, shuffle_xor(x, 8));
  return op(x, shuffle_xor(x, 16));
}

// x * factor + offset, with those of each owned position.
DEVICE Fragment multiply_add(Fragment x, const float (&factors)[2], const float (&offsets)[2]) {
#pragma unroll
  for (int e = 0; e < kPerLane; ++e)
    x[e] = multiply_add(x[e], factors[lane_row_of(e)], offsets[lane_row_of(e)]);
  return x;
}

// Exchanges word j of lane t with word t of lane j, among the four lanes that share a position.
// Pairs of dimensions 8j + 2t become 8t..8t+7, which one instruction stores.
DEVICE void widen_access(Words<4>& array) {
  u32(&words)[4] = array.words;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int bit = 1 + i / 2, low = i % 2 * (3 - bit), high = low + bit;
    const bool upper = (lane_index() & bit) != 0;
    const u32 other = as_bits(shuffle_xor(as_float(upper ? words[low] : words[high]), bit));
    words[low] = upper ? other : words[low];
    words[high] = upper ? words[high] : other;
  }
}

// The owned operand of one product, from a lane's 8 elements.
DEVICE Operand make_operand(const u32 (&words)[4]) {
  return {{words[0], words[1], words[2], words[3]}};
}

template <int kType>
DEVICE void mma(Fragment& sum, const Operand& owned, const Operand& streamed) {
  mma_m16n8<kType>(sum.values, owned.words, streamed.words[0], streamed.words[1]);
  mma_m16n8<kType>(sum.values + 4, owned.words, streamed.words[2], streamed.words[3]);
}

template <int kType>
DEVICE void mma_with_ones(float (&sums)[4], const Operand& owned) {
  mma_m16n8<kType>(sums, owned.words, kOnes<kType>, kOnes<kType>);
}

// One term of a tile in shared memory. For mma, lines are padded. For wgmma, the tile is swizzle
// atoms of 64-byte lines, whose 16-byte units are exchanged by bits 1 and 2 of the position.
template <TileShape kShape>
struct SharedLayout {
  static constexpr bool kSwizzled = kWarpgroupWaves > 1;
  static constexpr int kPitch = kSwizzled ? kAtomDims * 2 : TileShape::pitch(kShape.padded_dim());
  static constexpr int kAtomBytes = kShape.positions * kPitch;

  static DEVICE int offset(u32 position, u32 dim) {
    const u32 in_atom = (dim % kAtomDims * 2) ^ (position & 6) * 8;
    return static_cast<int>(position * kPitch +
                            (kSwizzled ? dim / kAtomDims * kAtomBytes + in_atom : dim * 2));
  }

  // Four or eight dimensions of one position.
  template <int kWords>
  static DEVICE void store(char* tile, int position, int first_dim, const u32 (&words)[1][kWords]) {
    Words<kWords> array;
#pragma unroll
    for (int w = 0; w < kWords; ++w) array.words[w] = words[0][w];
    *reinterpret_cast<Words<kWords>*>(tile + offset(position, first_dim)) = array;
  }

  // The operand for 16 positions and 16 dimensions, which is summed over either.
  static DEVICE Operand over_dim(const char* tile, int first_position, int first_dim) {
    const int lane = lane_index();
    Operand operand;
    load_matrices(operand.words, tile + first_position * kPitch +
                                     offset(lane / 16 * 8 + lane % 8, first_dim + (lane & 8)));
    return operand;
  }
  static DEVICE Operand over_positions(const char* tile, int first_position, int first_dim) {
    const int lane = lane_index();
    Operand operand;
    load_matrices_transposed(operand.words, tile + first_position * kPitch +
                                                offset(lane % 16, first_dim + lane / 16 * 8));
    return operand;
  }

  // A lane's 8 elements of an owned operand, which has the same quarters in another order.
  static DEVICE Words<4> owned_over_dim(const char* tile, int first_position, int first_dim) {
    return as_owned(over_dim(tile, first_position, first_dim));
  }
  static DEVICE Words<4> owned_over_positions(const char* tile, int first_position, int first_dim) {
    return as_owned(over_positions(tile, first_position, first_dim));
  }
  static DEVICE Words<4> as_owned(const Operand& x) {
    return {{x.words[0], x.words[2], x.words[1], x.words[3]}};
  }
};
