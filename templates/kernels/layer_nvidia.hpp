// The architecture layer for NVIDIA. A fragment is 16 owned by 16 streamed positions for mma,
// and two such side by side for wgmma.
// With lane = 4g + t, a fragment's elements are
//
//                 streamed 2t, 2t+1    streamed 8+2t, 9+2t
//   owned g            0, 1                 4, 5
//   owned 8 + g        2, 3                 6, 7
//
// which, packed in pairs, is also the layout of the next product's owned operand.

constexpr int kSpan = kIsHopper ? 32 : 16;
constexpr int kPerLane = kSpan / 2;  // elements of a fragment
constexpr int kOwners = 2;           // owned positions that a lane has elements of
constexpr int kRun = 2;              // consecutive elements that are neighbours in memory
constexpr int kVectorRun = 4;        // distinct streamed positions of a lane in one chunk
constexpr int kCopyGroup = 1;        // positions that one thread brings to shared memory together

struct Fragment {
  float values[kPerLane];

  DEVICE float& operator[](int i) { return values[i]; }
  DEVICE float operator[](int i) const { return values[i]; }
};

using Operand = Words<4>;

DEVICE int owner_of(int element) { return element / 2 % 2; }
DEVICE int owned_index(int lane, int owner) { return owner * 8 + lane / 4; }
DEVICE int streamed_index(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }
DEVICE bool is_first_sharer(int lane) { return lane % 4 == 0; }

// A vector has one float per streamed position. Where a position is kept, where a lane's run of a
// chunk starts, and which float of the run belongs to an element.
DEVICE int vector_slot(int p) { return (p & ~14) | (p & 6) << 1 | (p & 8) >> 2; }
DEVICE int vector_start(int lane) { return lane % 4 * 4; }
DEVICE int vector_index(int element) { return element / 4 * 2 + element % 2; }

// Over the lanes that share an owned position.
DEVICE float shared_max(float x) {
  x = larger(x, shuffle_xor(x, 1));
  return larger(x, shuffle_xor(x, 2));
}
DEVICE float shared_sum(float x) {
  x += shuffle_xor(x, 1);
  return x + shuffle_xor(x, 2);
}

// Exchanges word j of lane t with word t of lane j, among the four lanes that share a position.
// Pairs of dimensions 8j + 2t become the run 8t..8t+7, which one instruction stores.
#define GATHERS_RUNS
DEVICE void gather_run(u32 (&words)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int bit = 1 + i / 2, low = i % 2 * (3 - bit), high = low + bit;
    const bool upper = (lane_index() & bit) != 0;
    const u32 other = as_bits(shuffle_xor(as_float(upper ? words[low] : words[high]), bit));
    words[low] = upper ? other : words[low];
    words[high] = upper ? words[high] : other;
  }
}

// Turns a lane's 8 elements of one chunk into the owned operand.
DEVICE Operand make_operand(const u32 (&words)[4]) {
  return {{words[0], words[1], words[2], words[3]}};
}

DEVICE void multiply(Fragment& sum, const Operand& owned, const Operand& streamed) {
  mma(sum.values, owned.words, streamed.words[0], streamed.words[1]);
  mma(sum.values + 4, owned.words, streamed.words[2], streamed.words[3]);
}

constexpr u32 kOnes = kCompute == kF16 ? 0x3c003c00u : 0x3f803f80u;

// The sum of the probabilities of each owned position. A product with ones, where there is one,
// takes the place of the additions.
struct RowSums {
  static constexpr bool kByProduct = kIsHopper ? kConfig.has_ones() : kTerms == 1;
  float partial[4] = {};

  DEVICE void add(const Fragment& p, int first, const Operand& rounded) {
    if constexpr (!kByProduct) {
#pragma unroll
      for (int i = first; i < first + 4; i += 2) {
        partial[i % 4] += (p[i] + p[i + 1]) + (p[i + 4] + p[i + 5]);
      }
    } else if constexpr (!kIsHopper) {
      mma(partial, rounded.words, kOnes, kOnes);
    }
  }
  DEVICE void scale(int owner, float factor) { partial[owner * 2] *= factor; }
  DEVICE float total(int owner) const {
    return kByProduct ? partial[owner * 2] : shared_sum(partial[owner * 2]);
  }
};

// One term of one row's tile in shared memory. For mma, lines are padded. For wgmma, the tile is
// slabs of 64-byte lines, whose 16-byte units are exchanged by bits 1 and 2 of the position.
template <int kPositions, int kUse>
struct SharedTile {
  static constexpr int kPitch = kIsHopper ? kSlabDims * 2 : Config::pitch(kPaddedDim);
  static constexpr int kSlabBytes = kPositions * kPitch;

  static DEVICE int offset(u32 position, u32 dim) {
    const u32 in_slab = (dim % kSlabDims * 2) ^ (position & 6) * 8;
    return static_cast<int>(position * kPitch +
                            (kIsHopper ? dim / kSlabDims * kSlabBytes + in_slab : dim * 2));
  }

  // Dimensions first_dim..+7 of one position.
  static DEVICE void store(char* tile, int position, int first_dim, const u32 (&words)[1][4]) {
    *reinterpret_cast<Operand*>(tile + offset(position, first_dim)) = make_operand(words[0]);
  }

  // The operand for a chunk of positions and a chunk of dimensions: as a streamed operand that is
  // summed over either, and as an owned operand.
  static DEVICE Operand over_dim(const char* tile, int first_position, int first_dim) {
    const int lane = lane_index();
    Operand operand;
    load_matrices(operand.words, tile + first_position * kPitch +
                                     offset(lane / 16 * 8 + lane % 8, first_dim + (lane & 8)));
    return operand;
  }
  static DEVICE Operand over_positions(const char* tile, int first_position, int first_dim) {
    Operand operand;
    load_matrices_transposed(operand.words, down_first(tile, first_position, first_dim));
    return operand;
  }
  static DEVICE Operand owned(const char* tile, int first_position, int first_dim) {
    Operand operand;
    load_matrices(operand.words, down_first(tile, first_position, first_dim));
    return operand;
  }

  static DEVICE const char* down_first(const char* tile, int first_position, int first_dim) {
    return tile + first_position * kPitch +
           offset(lane_index() % 16, first_dim + lane_index() / 16 * 8);
  }
};
