// The one parameter of every kernel. The host and the device both compile this file.
#pragma once

namespace attnjit::kernels {

using Offset = long long;

// A tensor seen as [outer, inner, row, head, position, column]. Strides count elements. The column
// is the head dimension, or the key for bias and mask. `data` is null if the tensor is absent.
struct View {
  void* data;
  Offset outer, inner, row, head, position, column;
};

// The values of templates::DType.
enum TypeCode { kNone, kBF16, kF16, kF32, kBool };

struct Args {
  int outers, inners, rows, heads, queries, keys;
  float scale;
};

}  // namespace attnjit::kernels
