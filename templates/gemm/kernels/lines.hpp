// One row of a tensor in global memory.
#include "templates/device/matrix.hpp"
#include "templates/gemm/kernels/args.hpp"

using namespace attnjit::kernels::gemm;

// Which of a tensor's matrices.
struct Entry {
  int outer, inner;
};

// For a number among those of all matrices, `each` to a matrix: gives the matrix, and leaves the
// number within it. A division is slow beside a small kernel, and most calls need none.
DEVICE Entry take_entry(u32& number, u32 each, int inners) {
  if (number < each) return {};
  u32 matrix = number;
  number = take(matrix, each);
  const int inner = take(matrix, inners);
  return {static_cast<int>(matrix), inner};
}

DEVICE int exponent_of(float x) { return static_cast<int>(as_bits(x) >> 23 & 0xff) - 127; }
DEVICE float two_to(int exponent) { return as_float(static_cast<u32>(exponent + 127) << 23); }

DEVICE Offset matrix_offset(const Matrices& tensor, const Entry& entry) {
  return times(entry.outer, tensor.outer) + times(entry.inner, tensor.inner);
}

// Floats that are neighbours in a row.
template <int kCount>
struct Floats {
  float values[kCount];

  DEVICE float& operator[](int i) { return values[i]; }
  DEVICE float operator[](int i) const { return values[i]; }
};

// kType is that of a dense row which begins at a multiple of 16 bytes, or kNone for any other.
template <int kType>
struct Line {
  char* data;
  Offset step;  // in bytes
  int type;

  Line() = default;
  DEVICE Line(const Matrices& tensor, const Entry& entry, u32 row, Offset further = 0)
      : type(kType == kNone ? tensor.type : kType) {
    const int bytes = type == kF32 ? 4 : 2;
    data = static_cast<char*>(tensor.data) +
           (matrix_offset(tensor, entry) + row * tensor.row + further) * bytes;
    step = kType == kNone ? tensor.column * bytes : bytes;
  }

  // The part of the row from a column on.
  DEVICE Line from(int column) const {
    Line rest = *this;
    rest.data += column * step;
    return rest;
  }

  DEVICE float operator[](int column) const {
    if (type == kF32) {
      Words<1> word;
      load_global(word, data + column * step);
      return as_float(word.words[0]);
    }
    const u32 bits = *reinterpret_cast<const u16*>(data + column * step);
    return type == kF16 ? widen<kF16>(bits, 0) : widen<kBF16>(bits, 0);
  }

  // An aligned row must have all of these columns. Any other repeats its last.
  template <int kCount>
  DEVICE Floats<kCount> load(int column, [[maybe_unused]] int length) const {
    Floats<kCount> floats;
    if constexpr (kType == kNone) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) floats[i] = (*this)[smaller(column + i, length - 1)];
    } else {
      AlignedArray<kType, kCount> array;
      load_global(array, data + column * step);
#pragma unroll
      for (int i = 0; i < kCount; ++i) floats[i] = array[i];
    }
    return floats;
  }

  DEVICE void set(int column, float x) const {
    if (type == kF32) return store_global(data + column * step, Words<1>{{as_bits(x)}});
    *reinterpret_cast<u16*>(data + column * step) =
        static_cast<u16>(type == kF16 ? pack_f16(x, x) : pack_bf16(x, x));
  }
};
