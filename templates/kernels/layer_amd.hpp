// The architecture layer for AMD, over one matrix_*.hpp.
//
// Products are computed transposed. A lane then owns one position, so that its maximum and sum
// need one exchange, and a fragment is already laid out as the next product's operand:
//
//   lane = kOwned * half + position     element i = streamed position 16 (i / 8) + 8 half + i % 8

constexpr int kPerLane = kSpan / 2;  // elements of a fragment
constexpr int kOwners = 1;           // owned positions that a lane has elements of
constexpr int kRun = 8;              // consecutive elements that are neighbours in memory
constexpr int kVectorRun = 8;        // distinct streamed positions of a lane in one chunk
constexpr int kCopyGroup = 2;        // positions that one thread brings to shared memory together

using Fragment = Vector<float, kPerLane>;
using Operand = Vector<u32, kWholeDepth ? 8 : 4>;

DEVICE int owner_of(int /*element*/) { return 0; }
DEVICE int owned_index(int lane, int /*owner*/) { return lane % kOwned; }
DEVICE int streamed_index(int lane, int i) { return i / 8 * kChunk + lane / kOwned * 8 + i % 8; }
DEVICE bool is_first_sharer(int lane) { return lane < kOwned; }

// A vector has one float per streamed position. Where a position is kept, where a lane's run of a
// chunk starts, and which float of the run belongs to an element.
DEVICE int vector_slot(int position) { return position; }
DEVICE int vector_start(int lane) { return lane / kOwned * 8; }
DEVICE int vector_index(int element) { return element % 8; }

// Over the lanes that share an owned position.
DEVICE float shared_max(float x) { return larger(x, as_float(other_half(as_bits(x)))); }
DEVICE float shared_sum(float x) { return x + as_float(other_half(as_bits(x))); }

// Turns a lane's 8 elements of one chunk into the owned operand.
DEVICE Operand make_operand(const u32 (&words)[4]) {
  Operand operand;
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    if constexpr (kWholeDepth) {
      const u32 other = other_half(words[w]);
      const bool first = is_first_sharer(lane_index());
      operand[w] = first ? words[w] : other;
      operand[w + 4] = first ? other : words[w];
    } else {
      operand[w] = words[w];
    }
  }
  return operand;
}

// The sum of the probabilities of each owned position.
struct RowSums {
  Vector<float, 2> partial = {};

  DEVICE void add(const Fragment& p, int first, Operand /*rounded*/) {
#pragma unroll
    for (int i = first; i < first + 8; i += 2) partial += Vector<float, 2>{p[i], p[i + 1]};
  }
  DEVICE void scale(int /*owner*/, float factor) { partial *= factor; }
  DEVICE float total(int /*owner*/) const { return shared_sum(partial[0] + partial[1]); }
};

// One term of one row's tile in shared memory.
template <int kPositions, int kUse>
struct SharedTile {
  static constexpr bool kRowMajor = kConfig.row_major(kUse), kTransposed = kConfig.transposed(kUse);
  static constexpr int kPitch = Config::pitch(kPaddedDim);
  static constexpr int kTransposedPitch = Config::pitch(kPositions);
  static constexpr int kTransposedOffset = kConfig.row_major_bytes(kPositions, kUse);

  static DEVICE int first_depth() { return kWholeDepth ? 0 : lane_index() / kOwned * 8; }

  static DEVICE Operand load_line(const char* line) {
    using Aligned __attribute__((aligned(16))) = Operand;
    return *reinterpret_cast<const Aligned*>(line + first_depth() * 2);
  }

  // Dimensions first_dim..+7 of an even position and of the next one.
  static DEVICE void store(char* tile, int position, int first_dim, const u32 (&words)[2][4]) {
    if constexpr (kRowMajor) {
#pragma unroll
      for (int p = 0; p < 2; ++p) {
        *reinterpret_cast<Vector<u32, 4>*>(tile + (line_slot(position) + line_slot(p)) * kPitch +
                                           first_dim * 2) =
            Vector<u32, 4>{words[p][0], words[p][1], words[p][2], words[p][3]};
      }
    }
    if constexpr (kTransposed) {
      char* column =
          tile + kTransposedOffset + line_slot(first_dim) * kTransposedPitch + position * 2;
#pragma unroll
      for (int d = 0; d < 8; ++d) {
        const u32 a = words[0][d / 2], b = words[1][d / 2];
        *reinterpret_cast<u32*>(column + line_slot(d) * kTransposedPitch) =
            d % 2 == 0 ? low_halves(a, b) : high_halves(a, b);
      }
    }
  }

  // The operand for a span of positions and a chunk of dimensions.
  static DEVICE Operand over_dim(const char* tile, int first_position, int first_dim) {
    return load_line(tile + (first_position + lane_index() % kSpan) * kPitch + first_dim * 2);
  }

  // The operand for a chunk of positions and a span of dimensions. A span that is half past the
  // padded dimensions repeats its first half.
  static DEVICE Operand over_positions(const char* tile, int first_position, int first_dim) {
    const int slot = first_dim + lane_index() % (first_dim + kSpan > kPaddedDim ? kChunk : kSpan);
    if constexpr (kTransposed) {
      return load_line(tile + kTransposedOffset + slot * kTransposedPitch + first_position * 2);
    } else {
      const char* column =
          tile + (first_position + line_slot(first_depth())) * kPitch + slot_line(slot) * 2;
      Operand operand;
#pragma unroll
      for (int w = 0; w < static_cast<int>(sizeof(Operand)) / 4; ++w) {
        operand[w] =
            low_halves(*reinterpret_cast<const u16*>(column + line_slot(2 * w) * kPitch),
                       *reinterpret_cast<const u16*>(column + line_slot(2 * w + 1) * kPitch));
      }
      return operand;
    }
  }
};
