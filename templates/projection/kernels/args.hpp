// The parameters of the kernels that pack weights and project rows. The host and the device both
// compile this file.
//
// Packed weights are cut into *squares* of 32 outputs by 32 inputs: float16, in the order in which
// lanes multiply them. A *group* is a GroupHeader and all the squares of 32 outputs.
#pragma once

#include "templates/device/shapes.hpp"

namespace attnjit::kernels::projection {

constexpr int kSquare = 32, kTermOfSquareBytes = kSquare * kSquare * 2;

// No number of a normalised row passes 16, the root of this. So the gain cannot overflow float16.
constexpr int kMaxChannels = 256;
constexpr float kNormGain = 0x1p11f;

// output = sum * unit + offset
struct GroupHeader {
  float units[kSquare], offsets[kSquare];
};

constexpr int group_bytes(int depth, int terms) {
  return int{sizeof(GroupHeader)} + depth / kSquare * terms * kTermOfSquareBytes;
}

// The GEMM writes sums as float16 if its operands have one term, and else as float32. Times this,
// either is in the range of float16.
constexpr float sums_shrink(int terms) { return terms == 1 ? 1 : 0x1p-15f; }

// The depth of the GEMM's operands is filled up with zeros to a multiple of this.
constexpr int kDepthMultiple = 64;

// A tensor of up to three dimensions. Strides count elements, and `type` is kNone if it is absent.
struct Array {
  void* data;
  Offset outer, line, position;
  int type;
};

struct RowConfig {
  int type, channels;  // of the rows
  int terms;
  int waves, tiles;  // in a block, and of kMmaM rows in a wave
};

struct PackArgs {
  Array weight;        // [matrices, rows, depth]; their rows are packed one after another
  Array scale, shift;  // [matrices, 1, depth], of the inputs
  Array outer_scale;   // [depth / period]; `scale` then has only `period` numbers, which repeat
  Array bias;          // [rows]
  char* packed;
  float* bounds;  // if not null, gets a bound for each output, of which it is then a fraction
  int matrix_rows, rows, depth, period, terms;
  float input_unit;
};

// Projects the rows [line, position] into an operand of the GEMM, whose depth is the position. Its
// rows are [part, line, output within the part].
struct OperandArgs {
  Array rows;
  const char* weights;
  const float* row_gains;  // [line, padded], or null
  char* operand;
  int lines, positions, padded;
  int outputs, part_outputs;
  float gain, eps;
};

}  // namespace attnjit::kernels::projection
