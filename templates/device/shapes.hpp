// Tensors, and the sizes of tiles and stages. The host and the device both compile this file, so
// that they agree on launch shapes and shared memory.
#pragma once

namespace attnjit::kernels {

using Offset = long long;

// The values of templates::DType.
enum TypeCode { kNone, kBF16, kF16, kF32, kBool };

// A tensor seen as [outer, inner, row, head, position, column]. Strides count elements. `data` is
// null if the tensor is absent.
struct View {
  void* data;
  Offset outer, inner, row, head, position, column;
};

// The extents of the first four dimensions of a view, which number its matrices.
struct BatchShape {
  int outers, inners, rows, heads;
};

constexpr int kMmaK = 16;                 // the depth of one matrix product
constexpr int kHelperThreads = 256;       // block size of the kernels with no matrix product
constexpr unsigned kGridWidth = 1 << 16;  // block b is at (b % width, b / width)

// A warpgroup reads a tile as swizzle atoms of kAtomDims columns, and a tensor map copies one in
// boxes.
constexpr int kAtomDims = 32, kBoxPositions = 64, kMapBytes = 128, kMapUnitBytes = 16;

template <typename T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// What a GPU can do. A wave *owns* some positions of one sequence, held in registers, while another
// sequence is *streamed* past it through shared memory.
struct Arch {
  int wave_size;
  int mma_m, mma_n;         // owned and streamed positions of a fragment
  int warpgroup_waves = 1;  // that multiply together, asynchronously if there are several
  bool matrix_cores = true;
  bool transposing_loads = false;  // else a tile is transposed as it is stored
  bool doubled_operands = false;   // both halves of a wave hold all of an operand
  bool sums_by_mma = false;        // a product with ones is cheaper than additions
  bool async_copies = false;       // from global to shared memory, past the registers
  bool packs_bf16 = false;         // one instruction rounds two floats to bfloat16
  bool flushes_f16 = false;        // a product takes subnormal float16 as zero
};

// What AMD's compiler and GPU are told about a run of products. A kernel takes any set of these.
enum Hint {
  kRaisePriority = 1,  // the wave goes before the others of its SIMD meanwhile
  kReadAhead = 2,      // each operand is read from shared memory two products before its own
};

// How a streamed tile enters products.
enum Use {
  kOverDim = 1,        // summed over its columns, in mma_nt()
  kOverPositions = 2,  // summed over its positions, in mma_nn()
  kOverBoth = 3,
};

// A tile in shared memory. A number is the sum of `terms` 16-bit ones, which lie one tile apart.
struct TileShape {
  Arch arch;
  int positions, dim, terms, use;

  constexpr int padded_dim() const { return round_up(dim, kMmaK); }

  // Where two copies would not fit, the row-major one is read element by element.
  constexpr bool transposed() const {
    return !arch.transposing_loads && (use & kOverPositions) != 0 &&
           (use != kOverBoth || terms * padded_dim() <= 128);
  }
  constexpr bool row_major() const { return (use & kOverDim) != 0 || !transposed(); }

  // Lines are an odd number of 16-byte units apart, which spreads them over all banks.
  static constexpr int pitch(int elements) { return elements * 2 + 16; }
  constexpr int row_major_bytes() const {
    if (arch.warpgroup_waves > 1) return positions * round_up(dim, kAtomDims) * 2;
    return row_major() ? positions * pitch(padded_dim()) : 0;
  }
  constexpr int term_bytes() const {
    return row_major_bytes() + (transposed() ? padded_dim() * pitch(positions) : 0);
  }
};

// Weights come in square tiles.
constexpr int kPanel = 64;
constexpr TileShape panel_shape(const Arch& arch) { return {arch, kPanel, kPanel, 1, kOverDim}; }

// A ring of stages. For each of its rows, a stage holds a tile of two tensors and some vectors,
// which have a float for each position. A tile of ones may follow.
struct StageShape {
  Arch arch;
  int storage, type, terms;  // the tensors' type, and that of their terms
  bool aligned;
  int positions, dim, first_use, second_use, vectors;
  bool ones;
  int rows, stages, threads;

  constexpr bool async() const { return arch.async_copies && aligned && storage == type; }
  constexpr bool uses_tensor_maps() const { return async() && arch.warpgroup_waves > 1; }

  constexpr TileShape tile(int which) const {
    return {arch, positions, dim, terms, which == 0 ? first_use : second_use};
  }
  constexpr int tile_offset(int which) const {
    return which == 0 ? 0 : tile_offset(which - 1) + rows * terms * tile(which - 1).term_bytes();
  }
  constexpr int ones_offset() const {
    return round_up(tile_offset(2) + rows * vectors * positions * 4,
                    arch.warpgroup_waves > 1 ? 512 : 16);
  }
  constexpr int stage_bytes() const { return ones_offset() + (ones ? kMmaK * kAtomDims * 2 : 0); }
  constexpr int shared_bytes() const {
    return stages * (stage_bytes() + (uses_tensor_maps() ? 16 : 0));
  }
};

}  // namespace attnjit::kernels
