// The matrices of a tensor in global memory.
#include "templates/device/basics.hpp"

struct BatchIndex {
  int outer, inner, row, head;
};

// Returns index % extent, and leaves index / extent.
DEVICE int take(u32& index, int extent) {
  const u32 rest = index / static_cast<u32>(extent);
  const int digit = static_cast<int>(index - rest * static_cast<u32>(extent));
  index = rest;
  return digit;
}

// The matrix with this number. Numbers past the last give an `outer` past the last.
DEVICE BatchIndex nth_matrix(u32 number, const BatchShape& shape, bool heads_first) {
  BatchIndex batch = {};
  if (heads_first) batch.head = take(number, shape.heads);
  if (number < static_cast<u32>(shape.rows)) {
    batch.row = static_cast<int>(number);
    return batch;
  }
  batch.row = take(number, shape.rows);
  if (!heads_first) batch.head = take(number, shape.heads);
  batch.inner = take(number, shape.inners);
  batch.outer = static_cast<int>(number);
  return batch;
}

// The number of a matrix in a dense array. An extent of 1 is broadcast.
DEVICE Offset matrix_number(const BatchIndex& batch, const BatchShape& shape) {
  const int outer = smaller(batch.outer, shape.outers - 1);
  const int inner = outer * shape.inners + smaller(batch.inner, shape.inners - 1);
  const int row = inner * shape.rows + smaller(batch.row, shape.rows - 1);
  return static_cast<u32>(row * shape.heads + smaller(batch.head, shape.heads - 1));
}

// Indices are not negative, and the multiplication is shorter if the compiler knows it.
DEVICE Offset times(int index, Offset stride) { return static_cast<u32>(index) * stride; }

DEVICE Offset matrix_offset(const View& view, const BatchIndex& batch) {
  return times(batch.outer, view.outer) + times(batch.inner, view.inner) +
         times(batch.head, view.head) + times(batch.row, view.row);
}

// In an aligned matrix, columns are dense, and the stride of a position is a multiple of 16 bytes
// that fits 32 bits.
template <int kType, int kColumns, bool kIsAligned>
struct Matrix {
  static constexpr int kElementBytes = kType == kF32 ? 4 : 2;

  char* data;
  Offset position_bytes, column_bytes;

  Matrix() = default;
  DEVICE Matrix(const View& view, const BatchIndex& batch)
      : data(static_cast<char*>(view.data) + matrix_offset(view, batch) * kElementBytes),
        position_bytes(view.position * kElementBytes),
        column_bytes(view.column * kElementBytes) {}

  // Callers go no further than the columns of whole products.
  static DEVICE bool has(int column) { return kColumns % kMmaK == 0 || column < kColumns; }

  DEVICE char* address(int position, int column) const {
    if (!kIsAligned) return data + position * position_bytes + column * column_bytes;
    return data + times(position, static_cast<u32>(position_bytes)) + column * kElementBytes;
  }

  // Columns past the last read as zero.
  template <int kCount>
  DEVICE AlignedArray<kType, kCount> load(int position, int column) const {
    AlignedArray<kType, kCount> array = {};
    if constexpr (kIsAligned) {
      if (has(column)) load_global(array, address(position, column));
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (!has(column + i)) continue;
        const char* element = address(position, column + i);
        if constexpr (kType == kF32) {
          array.words[i] = *reinterpret_cast<const u32*>(element);
        } else {
          array.words[i / 2] |= u32{*reinterpret_cast<const u16*>(element)} << i % 2 * 16;
        }
      }
    }
    return array;
  }

  // Columns past the last are dropped.
  template <int kCount>
  DEVICE void store(int position, int column, const float (&values)[kCount]) const {
    AlignedArray<kType, kCount> array;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) array.set_pair(i, values[i], values[i + 1]);
    if constexpr (kIsAligned) {
      if (has(column)) store_global(address(position, column), array);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (!has(column + i)) continue;
        char* element = address(position, column + i);
        if constexpr (kType == kF32) {
          *reinterpret_cast<u32*>(element) = array.words[i];
        } else {
          *reinterpret_cast<u16*>(element) = static_cast<u16>(array.words[i / 2] >> i % 2 * 16);
        }
      }
    }
  }
};
