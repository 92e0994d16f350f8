// What a stage of shared memory holds, and where that comes from.
#include <arch/products>

template <StageShape kShape>
struct Stage {
  static constexpr int kPositions = kShape.positions, kVectors = kShape.vectors;
  static constexpr int kBytes = kShape.stage_bytes(), kOnesOffset = kShape.ones_offset();
  static constexpr int kVectorsOffset = kShape.tile_offset(2), kVectorBytes = kPositions * 4;

  template <int kWhich>
  struct Tile {
    using Ref = SharedRef<kShape.tile(kWhich)>;
    static constexpr int kOffset = kShape.tile_offset(kWhich);
    static constexpr int kRowBytes = kShape.terms * Ref::kTermBytes;
  };

  const char* data;

  template <int kWhich>
  DEVICE auto tile(int row, int position) const {
    using T = Tile<kWhich>;
    return typename T::Ref{data, T::kOffset + row * T::kRowBytes, position};
  }

  DEVICE const float* vector(int row, int which = 0) const {
    return reinterpret_cast<const float*>(data + kVectorsOffset) +
           (row * kVectors + which) * kPositions;
  }

  // For a lane's element e, counted from `position` on, its float in a vector.
  DEVICE float vector_element(int row, int which, int position, int e) const {
    const float* floats =
        vector(row, which) + position + e / 8 * kMmaK + vector_start(lane_index());
    return (*reinterpret_cast<const AlignedArray<kF32, kPerVectorAccess>*>(
        floats))[vector_index(e % 8)];
  }

  // Called once, before the first stage is published.
  static DEVICE void prepare([[maybe_unused]] char* shared) {
    if constexpr (kShape.ones) {
      constexpr u32 kUnits = kMmaK * kAtomDims * 2 / 16, kPair = kOnes<kShape.type>;
      for_each_item<kShape.stages * kUnits, kShape.threads>([&](int /*round*/, u32 item) LAMBDA {
        *reinterpret_cast<Words<4>*>(shared + item / kUnits * kBytes + kOnesOffset +
                                     item % kUnits * 16) = {{kPair, kPair, kPair, kPair}};
      });
    }
  }
};

// The tensors that a block streams. The vectors are a dense array [matrix][vector][padded_length].
struct StageSources {
  const View &first, &second;
  const char* tensor_maps;  // of the two
  const void* vectors;
  const BatchShape& vector_shape;
  int length, padded_length;
  bool even;  // the length is known to be whole stages
  u32 wave;   // the caller's wave_index(): a second call would hold a second register

  DEVICE const float* vector(const BatchIndex& batch, int count, int which) const {
    return static_cast<const float*>(vectors) +
           (matrix_number(batch, vector_shape) * count + which) * padded_length;
  }
  DEVICE int vector_row_stride(int count) const {
    return vector_shape.rows > 1 ? vector_shape.heads * count * padded_length : 0;
  }
};

// The stages that a block has yet to fetch. A persistent block streams the sequence once for each
// kRowCount of its rows. Rows past its last repeat an earlier one.
template <int kRowCount, int kPositions>
struct Route {
  int rows, position = 0;

  DEVICE bool done() const { return rows <= 0; }
  DEVICE bool has_row(int row) const { return row < rows; }
  DEVICE BatchIndex batch_of(BatchIndex first, int row) const {
    if (kRowCount > 1) first.row += smaller(row, rows - 1);
    return first;
  }

  // Returns whether the next stage begins the next rows.
  DEVICE bool advance(int length) {
    position += kPositions;
    if (position < length) return false;
    position = 0;
    rows -= kRowCount;
    return true;
  }
};

// Streams tensors through shared memory. Its constructor starts to fetch, and each call of
// next_stage(work) calls work(Stage) once the next stage has arrived. stage_ring.hpp has each kind.
enum class Copy { kThroughRegisters, kAsync, kBulk };
template <StageShape kShape, bool kPersistent, Copy kHow>
struct StageRing;

constexpr Copy copy_for(const StageShape& shape) {
#ifdef TMA
  if (shape.uses_tensor_maps()) return Copy::kBulk;
#endif
  return shape.async() ? Copy::kAsync : Copy::kThroughRegisters;
}
